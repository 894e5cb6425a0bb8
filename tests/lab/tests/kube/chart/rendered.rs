//! What Helm makes of the values, with no cluster.

use gpuvet_lab::kube::helm;
use gpuvet_lab::manual::{Page, top};

const METRICS: &str = "config=metrics.listen = '[::]:9470'";

/// The manifests, or Helm's complaint.
fn render(options: &[&str]) -> Result<String, String> {
    let mut helm = helm();
    helm.args(["template", "gpuvet"]).args(options);
    let output = helm.arg(top().join("packaging/chart")).output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn with_config(config: &str) -> String {
    render(&["--set-literal", &format!("config={config}")]).unwrap()
}

#[test]
fn the_chart_passes_helms_lint_and_has_gpuvets_version() {
    let mut lint = helm();
    lint.args(["lint", "--strict"]);
    let output = lint.arg(top().join("packaging/chart")).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let version = env!("CARGO_PKG_VERSION");
    assert!(with_config("").contains(&format!("image: \"gpuvet:{version}\"")));
    let chart = Page::read("packaging/chart/Chart.yaml").text;
    assert!(chart.contains(&format!("\nversion: {version}\n")));
}

#[test]
fn only_a_config_that_evicts_brings_the_right_to() {
    for (config, may_evict) in [
        ("", false),
        ("# policy.actions = ['evict']", false),
        ("policy.actions = ['reset']", false),
        ("policy.actions = ['evict']", true),
        ("[policy]\nactions = [\"reset\", \"evict\"]", true),
    ] {
        let manifests = with_config(config);
        assert_eq!(manifests.contains("pods/eviction"), may_evict, "{config}");
    }
}

#[test]
fn only_a_config_that_serves_metrics_brings_a_port() {
    assert!(!with_config("").contains("containerPort"));
    assert!(!with_config("metrics.listen = ''").contains("containerPort"));

    let monitor = "--set=podMonitor.enabled=true";
    let manifests = render(&["--set-literal", METRICS, monitor]).unwrap();
    assert!(manifests.contains("containerPort: 9470\n"));
    assert!(manifests.contains("kind: PodMonitor"));
    assert!(render(&[monitor]).unwrap_err().contains("metrics.listen"));
}

#[test]
fn the_runtime_class_takes_the_place_of_the_nodes_files() {
    let manifests = render(&["--set=driver.runtimeClassName=nvidia"]).unwrap();
    assert!(manifests.contains("runtimeClassName: \"nvidia\""));
    assert!(manifests.contains("NVIDIA_VISIBLE_DEVICES"));
    assert!(!manifests.contains("/host"));
}

#[test]
fn a_node_is_chosen_by_the_labels_that_node_feature_discovery_sets_by_default() {
    let manifests = with_config("");
    for class in ["0300", "0302"] {
        let label = format!("feature.node.kubernetes.io/pci-{class}_10de.present");
        assert!(manifests.contains(&label), "{label}");
    }
}

#[test]
fn a_wrong_value_is_refused_by_name() {
    for (option, complaint) in [
        ("--set=nodeSelektor.a=b", "nodeSelektor"),
        ("--set=hostPaths.kubelet=var/lib/k0s", "kubelet"),
        ("--set=config.mode=observe", "config"),
        ("--set-literal=config=mode = observe", "config is not TOML"),
        (
            "--set-literal=config=metrics.listen = 9465",
            "metrics.listen",
        ),
        (
            "--set-literal=config=metrics.listen = 'all'",
            "metrics.listen",
        ),
        (
            "--set-literal=config=policy.actions = 'evict'",
            "policy.actions",
        ),
        ("--kube-version=1.29.0", "kubeVersion"),
    ] {
        let said = render(&[option]).unwrap_err();
        assert!(said.contains(complaint), "{option}: {said}");
    }
}

#[test]
fn the_guides_values_are_accepted() {
    let guide = Page::read("docs/guide/kubernetes.md");
    let examples = guide.blocks("yaml");
    assert!(!examples.is_empty());
    for example in examples {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, example).unwrap();
        render(&["--values", file.path().to_str().unwrap()]).unwrap();
    }
}
