//! The metrics, the alerts and the dashboards, with a real Prometheus and node_exporter.

use std::fs;

use gpuvet_lab::monitoring::{self, start_prometheus};
use gpuvet_lab::{Lab, Spec, wait_until};
use gpuvet_sim::Fault;

const CONFIG: &str = "metrics.textfile = '/run/gpuvet.prom'
    metrics.every = '1s'
    hub.power_envelope_w = 9000
    tools.every = '1s'
    tools.nccl_inspector = '/lab/bin/inspected-rank'
    tools.ipmitool = '/lab/bin/ipmitool'
    tools.smartctl = '/lab/bin/smartctl'";

fn has_data(lab: &Lab, port: u16, query: &str) -> bool {
    monitoring::has_data(lab.command("promtool"), port, query)
}

#[test]
fn every_dashboard_query_has_data_from_either_source_and_promtool_is_content() {
    let lab = Lab::start(&Spec {
        hub: true,
        config: CONFIG,
        ..Spec::default()
    });
    let n1 = lab.node("n1");
    monitoring::equip_host(&n1.hardware);
    for (name, script) in monitoring::TOOLS {
        lab.script(name, script);
    }
    n1.sh(
        "setsid prometheus-node-exporter --collector.disable-defaults --collector.textfile \
         --collector.textfile.directory=/run >/lab/log/exporter.log 2>&1 &",
    );
    // Each source of the nodes' series has a Prometheus of its own.
    lab.sh(&start_prometheus(9090, "prometheus.yml", ""));
    lab.sh(&start_prometheus(
        9091,
        "prometheus.yml",
        "sed -i '/metrics_path/{d}; /gpuvet-nodes/,$s/127.0.0.1:9465/n1:9100/' prometheus.yml",
    ));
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
    for query in &monitoring::dashboard_queries(&lab.path("prefix"), &job, "On Kubernetes") {
        for port in [9090, 9091] {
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
