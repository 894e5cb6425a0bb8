//! MIG instances and shared GPUs.

use gpuvet_lab::{Lab, Spec, wait_until};
use gpuvet_sim::{Gpu, Machine, MigInstance};

use crate::goodput::{assert_charged_for, wait_for_samples};
use crate::without_health_check;

fn with_mig(name: &str) -> Machine {
    let mut machine = Machine::h100(name, 1);
    let instance = |id: u32| {
        let mut instance = Gpu {
            uuid: format!("MIG-{id}"),
            mig_slices: Some(id),
            memory_used_mib: Some(u64::from(id) << 10),
            ..Gpu::h100(name, 0)
        };
        instance.load(id * 30);
        MigInstance { id, gpu: instance }
    };
    let gpu = &mut machine.gpus[0];
    gpu.mig = Some(true);
    gpu.busy_percent = None;
    gpu.instances = vec![instance(1), instance(2)];
    machine
}

#[test]
fn a_mig_instance_is_measured_where_there_is_gpm_and_unknown_elsewhere() {
    let lab = Lab::start(&Spec {
        machine: with_mig,
        gres: "gpu:a:1,gpu:b:1",
        gres_conf: "Name=gpu Type=a MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap12\n\
                    Name=gpu Type=b MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap21",
        config: "paths.procfs = '/run/hardware/proc'",
        ..Spec::default()
    });
    let n1 = lab.node("n1");
    n1.sh(
        "cd /run/hardware/proc; mkdir -p driver/nvidia-caps; printf 'gpu0/gi1/access 12\\n\
         gpu0/gi2/access 21\\n' >driver/nvidia-caps/mig-minors",
    );
    let jobs = ["a", "b"].map(|kind| lab.submit(&format!("--gpus={kind}:1"), "sleep 5"));
    lab.comment(&jobs[0])
        .assert_has("goodput=30.0% mig=1 peak_mem_gib=1.0 sm=27.0%");
    lab.comment(&jobs[1])
        .assert_has("goodput=60.0% mig=1 peak_mem_gib=2.0");
    assert_eq!(lab.comment(&jobs[1]).get("kwh"), None);
    assert_charged_for(&lab, &jobs[1], 2.0 / 7.0);

    wait_until("the sampler to stop", || {
        n1.processes("gpuvet-sampler") == 0
    });
    n1.change(|machine| machine.gpus[0].activity = None);
    let comment = lab.comment(&lab.submit("--gpus=b:1", "sleep 3"));
    comment.assert_has("goodput=unknown idle=unknown seen=0% mig=1 peak_mem_gib=2.0");
    assert_eq!(comment.get("unused_gpus"), None);
}

/// Starts a job on n1, and waits until its share is known. Returns its id and its script's pid.
pub fn start_sharing(lab: &Lab, gres: &str) -> (String, u32) {
    let job = lab.start_job_with(&format!("--gres={gres}"), "echo $$ >pid");
    lab.node("n1")
        .wait_for_log(&format!("job {job}: its shares"));
    (job, lab.sh("cat pid").parse().unwrap())
}

#[test]
fn jobs_on_shards_get_their_own_use_and_their_part_of_the_hours() {
    let lab = Lab::start(&Spec {
        machine: |name| Machine::h100(name, 1),
        gres: "gpu:1,shard:4",
        gres_conf: "Name=gpu File=/dev/nvidia0\nName=shard Count=4",
        extra_slurm_conf: "GresTypes=gpu,shard",
        ..without_health_check()
    });
    // Until there are processes, nothing says whose load this is.
    lab.node("n1").load([40; 4]);
    let [(large, large_pid), (small, small_pid), (asleep, _)] =
        ["shard:2", "shard:1", "shard:1"].map(|gres| start_sharing(&lab, gres));
    lab.node("n1").change(|machine| {
        machine.gpus[0].processes = vec![large_pid, small_pid];
        machine.gpus[0].process_percent = [(large_pid, 20), (small_pid, 20)].into();
    });
    wait_for_samples(&[lab.node("n1")], 4);

    for (job, goodput, share) in [(asleep, 0, 0.25), (small, 80, 0.25), (large, 40, 0.5)] {
        lab.finish(&job);
        lab.comment(&job)
            .assert_has(&format!("goodput={goodput}.0%"));
        assert_charged_for(&lab, &job, share);
    }
}
