//! `gpuvet job` with no id, and an array's odd tasks.

use gpuvet_lab::{Lab, wait_for, wait_until};
use serde_json::{Value, json};

use crate::nodes;

fn json_of(lab: &Lab, arguments: &str) -> Value {
    serde_json::from_str(&lab.as_user(&format!("gpuvet job {arguments} --json"))).unwrap()
}

/// Copies a job's row in slurmdbd's own table, as jobs from 1,000,001 on.
fn copy_row(lab: &Lab, job: &str, copies: usize) {
    let columns = lab.sql(
        "SELECT group_concat(concat('`', column_name, '`')) FROM information_schema.columns \
         WHERE table_name = 'lab_job_table' AND column_name NOT IN ('job_db_inx', 'id_job')",
    );
    lab.sql(&format!(
        "INSERT INTO lab_job_table (job_db_inx, id_job, {columns}) \
         SELECT 1000000 + seq, 1000000 + seq, {columns} \
         FROM lab_job_table, seq_1_to_{copies} WHERE id_job = {job}"
    ));
}

#[test]
fn a_user_sees_their_recent_jobs_and_an_arrays_odd_tasks() {
    let lab = Lab::start(&nodes(2));
    let empty = lab.as_user("gpuvet job");
    assert!(empty.contains("no jobs of alice since"), "{empty}");
    assert_eq!(json_of(&lab, "")["jobs"], json!([]));

    // Each node takes four tasks, and those on n2 fail.
    lab.node("n1").load([90; 4]);
    lab.node("n2").load([50; 4]);
    let array = lab.submit(
        "--array=1-8 --gpus=1 --job-name=sweep",
        "touch task.$SLURM_JOB_ID; until [ $(ls task.* | wc -l) = 8 ]; do sleep 0.2; done
         sleep 3; [ $SLURMD_NODENAME = n1 ]",
    );
    for task in 1..=8 {
        lab.comment(&format!("{array}_{task}"));
    }
    let text = lab.as_user(&format!("gpuvet job {array}"));
    let blamed = "n2 may be the cause: 4 of its 4 tasks are odd, and 0 of the other 4";
    assert!(text.contains(blamed), "{text}");
    let summary = &json_of(&lab, &array)["array"];
    assert_eq!(summary["usual_goodput"].as_f64().unwrap().round(), 90.0);
    let failed = json!([{"kind": "ended", "value": "failed"}]);
    assert_eq!(summary["odd_tasks"][3]["reasons"], failed, "{summary:#}");

    let name = "--job-name=$'\\e[2Ja|b\\nc'";
    let ended = lab.submit(&format!("--gpus=2 -w n1 {name}"), "sleep 3");
    let running = lab.start_job("--gpus=1 -w n2 --job-name=pretrain");
    let held = lab.submit("--hold --gpus=1 --job-name=eval", "true");
    lab.sh("sbatch --wrap true");
    lab.comment(&ended);
    let expected = [
        [&running, "running"],
        [&held, "pending"],
        [&ended, "completed"],
    ];
    let list = wait_for("accounting to have all jobs", || {
        let list = json_of(&lab, "");
        let is_listed = |(row, [job, state]): (usize, &[&str; 2])| {
            list["jobs"][row]["job"] == *job && list["jobs"][row]["state"] == *state
        };
        expected.iter().enumerate().all(is_listed).then_some(list)
    });
    assert_eq!(list["count"], 4, "{list:#}");
    assert_eq!(list["jobs"][0]["goodput"], Value::Null);
    assert_eq!(list["jobs"][2]["name"], "\x1b[2Ja|b\nc");
    let row = &list["jobs"][3];
    assert_eq!(row["task_states"], json!({"completed": 4, "failed": 4}));
    assert_eq!(row["gpu_h"], json_of(&lab, &array)["gpu_h"]);

    let text = lab.sh("gpuvet job --user alice");
    for part in [
        "4 jobs of alice",
        "4 completed, 4 failed",
        r"90.0%    \x1B[2Ja|b c",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }
    wait_until("only what runs or waits", || {
        json_of(&lab, "--since 1s")["count"] == 2
    });

    copy_row(&lab, &ended, 2_000);
    let many = json_of(&lab, "--limit 3");
    assert_eq!(many["count"], 2_004);
    assert_eq!(many["jobs"].as_array().unwrap().len(), 3);
    assert_eq!(many["jobs"][1]["job"], held);

    for (arguments, why) in [
        ("--user nobody-else", "unknown user `nobody-else`"),
        ("--since 2099-01-01", "in the future"),
        ("--since soon", "expected a date"),
        ("--limit 0", "not in 1.."),
        ("--watch", "required arguments"),
        ("1 --since 1day", "cannot be used with"),
    ] {
        let output = lab.try_sh(&format!("gpuvet job {arguments}"));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(3) && said.contains(why),
            "{output:?}"
        );
    }
}
