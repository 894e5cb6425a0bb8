//! `gpuvet size` on kubectl's output, with no cluster.

use std::io::Write;

use flate2::write::GzEncoder;
use gpuvet_lab::accounting::{kubectl_list, worked_case, worked_case_on_kubernetes};
use serde_json::{Value, json};

use super::Laptop;

fn figures(mut size: Value) -> Value {
    for key in ["slurm", "kubernetes", "notes"] {
        size.as_object_mut().unwrap().remove(key);
    }
    size
}

#[test]
fn jobs_and_pods_in_any_form_give_the_figures_of_the_same_runs_in_sacct() {
    let laptop = Laptop::new();
    let expected = figures(laptop.json("size --sacct FILE", worked_case(42)));
    let (jobs, pods) = worked_case_on_kubernetes(42);
    let both = kubectl_list(&[jobs.clone(), pods.clone()].concat());

    let mut zipped = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(both.as_bytes()).unwrap();
    let wide = format!("\u{feff}{both}");
    let watch: String = pods.iter().map(|pod| format!("{pod:#}\n")).collect();
    for content in [
        kubectl_list(&jobs).into_bytes(),
        kubectl_list(&pods).into_bytes(),
        (kubectl_list(&jobs[..200]) + &kubectl_list(&jobs[100..])).into_bytes(),
        watch.into_bytes(),
        zipped.finish().unwrap(),
        wide.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        for arguments in ["size --kubectl FILE", "size FILE"] {
            assert_eq!(figures(laptop.json(arguments, &content)), expected);
        }
    }
    assert_eq!(figures(laptop.json("size FILE", worked_case(42))), expected);

    laptop.machine.write("pods", kubectl_list(&pods));
    let size = laptop.json("size --kubectl pods FILE", &both);
    assert_eq!(size["notes"], json!([]));
    assert_eq!(figures(size), expected);

    let nightly = figures(laptop.json("size --sacct FILE --qos nightly", worked_case(42)));
    for filter in [
        "--label kind=night*",
        "--qos nightly --namespace evals",
        "--name eval-nightly-*",
    ] {
        let size = laptop.json(&format!("size --kubectl FILE {filter}"), &both);
        assert_eq!(figures(size), nightly, "{filter}");
    }
}

#[test]
fn mig_instances_are_parts_of_gpus_as_in_sacct() {
    let laptop = Laptop::new();
    let export = worked_case(14).replace("gpu:h100=2,gres/gpu=2", "gpu:3g.40gb=2,gres/gpu=2");
    let (jobs, _) = worked_case_on_kubernetes(14);
    let jobs = kubectl_list(&jobs).replace("nvidia.com/gpu\"", "nvidia.com/mig-3g.40gb\"");
    for size in [
        laptop.json("size --sacct FILE", export),
        laptop.json("size --kubectl FILE", jobs),
    ] {
        for (key, on_whole_gpus) in [("demand_gpu_h_per_day", 12.0), ("burst_gpu_h", 7.5)] {
            let share = size[key].as_f64().unwrap() / on_whole_gpus;
            assert!((share - 3.0 / 7.0).abs() < 0.001, "{key}: {share}");
        }
    }
}

#[test]
fn the_setup_is_for_kubernetes_and_taints_no_node_that_was_not_named() {
    let laptop = Laptop::new();
    let (mut jobs, _) = worked_case_on_kubernetes(14);
    jobs[0]["metadata"]["namespace"] = "no".into();
    jobs[0]["spec"]["template"]["spec"]["priorityClassName"] = "a\n\u{1b}[2Jrm".into();
    let jobs = kubectl_list(&jobs);

    let text = laptop.run("size --kubectl FILE", &jobs).unwrap();
    for part in [
        "\n  # kubectl label nodes NODE dedicated=eval\n",
        "\n  kubectl taint nodes --selector dedicated=eval dedicated=eval:NoSchedule",
        "namespace: \"evals\"",
        "namespace: \"no\"",
        "requests.nvidia.com/gpu: \"3\"",
        r"a\x0A\x1B[2Jrm",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }
    assert!(!text.to_lowercase().contains("slurm") && !text.contains("sacct"));

    let size = laptop.json("size --kubectl FILE --pool ci --pool-nodes g[1-2]", &jobs);
    let setup = &size["kubernetes"];
    assert_eq!(size.get("slurm"), None);
    assert_eq!(
        setup["kubectl"][0],
        "kubectl label nodes g1 g2 dedicated=ci"
    );
    assert_eq!(setup["taint"], "dedicated=ci:NoSchedule");
    assert_eq!(setup["pod_spec"]["tolerations"][0]["value"], "ci");
}

#[test]
fn a_wrong_option_for_the_file_is_refused_with_the_right_one() {
    let laptop = Laptop::new();
    let jobs = kubectl_list(&worked_case_on_kubernetes(1).0);
    for (arguments, expected) in [
        ("size --sacct FILE", "gpuvet size --kubectl"),
        ("report --sacct FILE", "gpuvet size --kubectl"),
        ("size --scheduler kubernetes", "| gpuvet size --kubectl -"),
        ("size --sacct FILE --label a=b", "only with --kubectl"),
        ("size FILE --user ada", "have no user"),
        ("size --kubectl FILE --user ada", "cannot be used with"),
        ("size --kubectl FILE --label a=b,c=d", "expected one label"),
        ("size --kubectl FILE --label a=b", "without the labels: 8"),
        ("size --kubectl FILE --pool My_pool", "small letters"),
        ("size --kubectl FILE --pool-nodes n1,N_2", "named N_2"),
    ] {
        let error = laptop.run(arguments, &jobs).unwrap_err();
        assert!(error.contains(expected), "{arguments}: {error}");
    }
}
