//! The dashboards' queries, a real Prometheus to put them to, and a host that has all they ask for.

use std::fs;
use std::path::Path;
use std::process::Command;

use gpuvet_sim::Hardware;
use serde_json::Value;

/// Where a lab has the examples that are installed with gpuvet.
pub const EXAMPLES: &str = "/opt/gpuvet/share/doc/gpuvet/conf";

/// The name and the script of each vendor's tool that the node's dashboard needs.
pub const TOOLS: [(&str, &str); 2] = [
    (
        "ipmitool",
        r#"[ "$1" = dcmi ] && echo 'Instantaneous power reading: 3100 Watts' ||
           echo 'Fan | 9000 RPM | ok'"#,
    ),
    (
        "smartctl",
        r#"echo '{"nvme_smart_health_information_log":
                  {"critical_warning": 0, "percentage_used": 3}}'"#,
    ),
];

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

/// Gives a node a port, a sensor and a disk.
pub fn equip_host(hardware: &Hardware) {
    for (file, value) in HOST {
        hardware.set_sysfs(file, value).expect("a file of sysfs");
    }
}

/// Every query of the three dashboards under `prefix`, for the node n1 and this job. It leaves out
/// the panels whose description begins with `but_not`.
pub fn dashboard_queries(prefix: &Path, job: &str, but_not: &str) -> Vec<String> {
    let mut all = Vec::new();
    for name in ["cluster", "node", "job"] {
        let path = prefix.join(format!("share/doc/gpuvet/conf/grafana/{name}.json"));
        let dashboard = fs::read_to_string(path).expect("a dashboard");
        let dashboard = dashboard
            .replace("$node", "n1")
            .replace("$job_id", job)
            .replace("$__range", "1h");
        let found = queries(&serde_json::from_str(&dashboard).expect("JSON"), but_not);
        assert!(found.len() >= 15, "{found:?}");
        all.extend(found);
    }
    all
}

/// Those of its panels, its annotations and its variables.
fn queries(json: &Value, but_not: &str) -> Vec<String> {
    if json["description"]
        .as_str()
        .is_some_and(|text| text.starts_with(but_not))
    {
        return Vec::new();
    }
    let mut found = Vec::from_iter(own_query(json));
    match json {
        Value::Array(items) => found.extend(items.iter().flat_map(|it| queries(it, but_not))),
        Value::Object(fields) => found.extend(fields.values().flat_map(|it| queries(it, but_not))),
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

/// A script that starts Prometheus on a port of loopback, with the example config of this name.
/// The script `edit` may first change that, as `prometheus.yml`.
pub fn start_prometheus(port: u16, example: &str, edit: &str) -> String {
    format!(
        "mkdir {port}; cd {port}; cp {EXAMPLES}/prometheus/alerts.yml .
         cat {EXAMPLES}/prometheus/{example} - >prometheus.yml <<<'global: {{scrape_interval: 1s}}'
         {edit}
         setsid prometheus --config.file=prometheus.yml --storage.tsdb.path=data \
             --web.listen-address=127.0.0.1:{port} >/lab/log/prometheus-{port}.log 2>&1 &"
    )
}

/// Whether a query gives any number. `promtool` is that program in the lab.
pub fn has_data(mut promtool: Command, port: u16, query: &str) -> bool {
    let server = format!("http://127.0.0.1:{port}");
    promtool.args(["query", "instant", "--format=json", &server, query]);
    let output = promtool.output().expect("promtool");
    assert!(
        !String::from_utf8_lossy(&output.stderr).contains("bad_data"),
        "{query}: {output:?}"
    );
    let series: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap_or_default();
    series.iter().any(|series| series["value"][1] != "NaN")
}
