//! The metrics, the alerts and the dashboards, with a real Prometheus and node_exporter.

use std::fs;

use gpuvet_lab::{Lab, Spec, wait_until};
use gpuvet_sim::Fault;
use serde_json::Value;

const CONFIG: &str = "metrics.textfile = '/run/gpuvet.prom'
    metrics.every = '1s'
    hub.power_envelope_w = 9000
    tools.every = '1s'
    tools.nccl_inspector = '/lab/bin/inspected-rank'
    tools.ipmitool = '/lab/bin/ipmitool'
    tools.smartctl = '/lab/bin/smartctl'";
const EXAMPLES: &str = "/opt/gpuvet/share/doc/gpuvet/conf";
const HOST: [(&str, &str); 7] = [
    ("class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE"),
    (
        "class/infiniband/mlx5_0/ports/1/rate",
        "400 Gb/sec (4X NDR)",
    ),
    ("class/infiniband/mlx5_0/ports/1/counters/link_downed", "0"),
    ("class/infiniband/mlx5_0/ports/1/counters/symbol_error", "0"),
    ("class/hwmon/hwmon0/name", "coretemp"),
    ("class/hwmon/hwmon0/temp1_input", "51000"),
    ("class/nvme/nvme0/state", "live"),
];

/// Every query of a dashboard: its panels', its annotations' and its variables'.
fn queries(json: &Value) -> Vec<String> {
    let mut found = Vec::from_iter(own_query(json));
    match json {
        Value::Array(items) => found.extend(items.iter().flat_map(queries)),
        Value::Object(fields) => found.extend(fields.values().flat_map(queries)),
        _ => {}
    }
    found
}

/// A panel's `expr`, or the series that a variable's `label_values(metric, label)` draws on.
fn own_query(json: &Value) -> Option<String> {
    if let Some(expression) = json["expr"].as_str() {
        return Some(expression.into());
    }
    let arguments = json["query"]
        .as_str()?
        .strip_prefix("label_values(")?
        .strip_suffix(')')?;
    let (metric, label) = arguments.split_once(", ")?;
    Some(format!("{metric}{{{label}!=''}}"))
}

/// Each source of the nodes' series has a Prometheus of its own.
fn start_prometheus(lab: &Lab, port: u16, config: &str) {
    lab.sh(&format!(
        "mkdir {port}; cd {port}; cp {EXAMPLES}/prometheus/* .
         echo 'global: {{scrape_interval: 1s}}' >>prometheus.yml
         {config}
         setsid prometheus --config.file=prometheus.yml --storage.tsdb.path=data \
             --web.listen-address=127.0.0.1:{port} >/lab/log/prometheus.log 2>&1 &"
    ));
}

fn has_data(lab: &Lab, port: u16, query: &str) -> bool {
    let mut promtool = lab.command("promtool");
    let output = promtool
        .args([
            "query",
            "instant",
            "--format=json",
            &format!("http://127.0.0.1:{port}"),
            query,
        ])
        .output()
        .unwrap();
    assert!(
        !String::from_utf8_lossy(&output.stderr).contains("bad_data"),
        "{query}: {output:?}"
    );
    let series: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap_or_default();
    series.iter().any(|series| series["value"][1] != "NaN")
}

#[test]
fn every_dashboard_query_has_data_from_either_source_and_promtool_is_content() {
    let lab = Lab::start(&Spec {
        hub: true,
        config: CONFIG,
        ..Spec::default()
    });
    let n1 = lab.node("n1");
    for (file, value) in HOST {
        n1.hardware.set_sysfs(file, value).unwrap();
    }
    lab.script(
        "ipmitool",
        r#"[ "$1" = dcmi ] && echo 'Instantaneous power reading: 3100 Watts' ||
           echo 'Fan | 9000 RPM | ok'"#,
    );
    lab.script(
        "smartctl",
        r#"echo '{"nvme_smart_health_information_log":
                  {"critical_warning": 0, "percentage_used": 3}}'"#,
    );
    n1.sh(
        "setsid prometheus-node-exporter --collector.disable-defaults --collector.textfile \
         --collector.textfile.directory=/run >/lab/log/exporter.log 2>&1 &",
    );
    start_prometheus(&lab, 9090, "");
    start_prometheus(
        &lab,
        9091,
        "sed -i '/metrics_path/{d}; /gpuvet-nodes/,$s/127.0.0.1:9465/n1:9100/' prometheus.yml",
    );
    for port in [9090, 9091] {
        wait_until("a scrape", || has_data(&lab, port, "gpuvet_slurm_up"));
    }

    n1.load([90; 4]);
    lab.comment(&lab.submit("--gpus=1", "sleep 1"));
    lab.install_inspector();
    n1.wait_for_spool();
    let job = lab.start_job_with(
        "--gpus=4 --ntasks=4 --gpuvet-nccl-timings",
        "gpuvet mark step 10 --loss 2.5; gpuvet mark checkpoint
         srun inspected-rank --late 1 --until never &",
    );
    n1.put_ranks_on_gpus(4);
    n1.inject(Fault::Throttle, 1);
    n1.inject(Fault::LinkDown, 2);
    for name in ["cluster", "node", "job"] {
        let dashboard = fs::read_to_string(
            lab.path(&format!("prefix/share/doc/gpuvet/conf/grafana/{name}.json")),
        )
        .unwrap();
        let dashboard = dashboard
            .replace("$node", "n1")
            .replace("$job_id", &job)
            .replace("$__range", "1h");
        let queries = queries(&serde_json::from_str(&dashboard).unwrap());
        assert!(queries.len() >= 15, "{queries:?}");
        for (query, port) in queries
            .iter()
            .flat_map(|query| [(query, 9090), (query, 9091)])
        {
            wait_until(&format!("data for {query} at {port}"), || {
                has_data(&lab, port, query)
            });
        }
    }
    let late = "gpuvet_job_late_rank_wait_ratio{rank='1',late_node='n1',late_gpu='1',cause='gpu'}";
    let bandwidth = "gpuvet_job_collective_bus_bytes_total{collective='AllGather'} \
        / gpuvet_job_collective_seconds_total";
    // The stand-in's ranks wait 24 ms in each 100, and gather 4 MiB from three others in 0.7 ms.
    for query in [
        format!("round({late} * 100) == 24"),
        format!("round({bandwidth} / 1e9) == 18"),
    ] {
        for port in [9090, 9091] {
            wait_until(&query, || has_data(&lab, port, &query));
        }
    }
    assert!(has_data(&lab, 9091, "node_textfile_scrape_error == 0"));
    assert!(!has_data(&lab, 9091, "gpuvet_nothing"));

    n1.sh("gpuvet metrics | promtool check metrics");
    for path in ["metrics", "metrics/nodes"] {
        lab.sh(&format!(
            "set -o pipefail; curl --fail --silent 127.0.0.1:9465/{path} | promtool check metrics"
        ));
    }
    for (options, status) in [
        ("127.0.0.1:9465/", "404"),
        ("--request POST 127.0.0.1:9465/metrics", "405"),
        ("head:9465/metrics", "000"),
    ] {
        assert_eq!(
            lab.sh(&format!(
                "curl --silent --output /dev/null --write-out %{{http_code}} {options} || true"
            )),
            status
        );
    }
    fs::write(
        lab.path("work/9090/test.yml"),
        include_str!("../../alerts-test.yml"),
    )
    .unwrap();
    lab.sh("cd 9090; promtool test rules test.yml");
}
