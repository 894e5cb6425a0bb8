//! A job with unused GPUs is ended once, after a warning that has arrived, and never in doubt.

use std::os::unix::net::UnixDatagram;
use std::thread;
use std::time::Duration;

use gpuvet_engine::{give_back, job_socket, status};
use gpuvet_model::goodput::{GpuSample, Interval, Sample};
use gpuvet_model::jobs::RunningJob;
use gpuvet_model::jobs::give_back::Step;
use gpuvet_model::readings::example::h100;
use gpuvet_model::readings::job::Unused;
use gpuvet_model::types::id::JobId;
use gpuvet_scheduler::fake::{Call, Failure};

use crate::cluster::{connect, take_controllers_calls};
use crate::node::{Node, survive_crash};
use crate::pause::pause_for;

const CONFIG: &str = "policy.actions = ['give_back']
    policy.weigh_every = '5s'
    goodput.idle_after = '10s'
    goodput.tell_users = false
    [[jobs]]
    when_unused = 'cancel'
    unused_after = '20s'
    unused_grace = '10s'";
const JOB: JobId = JobId(7);
const SAMPLE_EVERY: Duration = Duration::from_secs(5);

/// A job with one GPU on each of n1 and n2.
struct TwoNodes {
    n1: Node,
    n2: Node,
}

/// Answers as a watcher does whose totals are saved.
fn answer_on_job_socket(node: &Node) {
    let socket = UnixDatagram::bind(job_socket::socket(&node.context())).unwrap();
    thread::spawn(move || {
        while let Ok((_, sender)) = socket.recv_from(&mut [0; 256]) {
            socket.send_to_addr(br#"{"Ok":""}"#, &sender).unwrap();
        }
    });
}

/// Adds a sample to the totals of the node's job, and saves them.
fn add_sample(node: &Node, busy_percent: u32) {
    let context = node.context();
    let (key, job) = context.store(|store| store.jobs()).unwrap().remove(0);
    let sample = |taken| Sample {
        taken,
        gpus: vec![GpuSample {
            uuid: h100(0).id.uuid,
            busy_percent: Some(busy_percent),
            ..GpuSample::default()
        }],
        stopped_jobs: Vec::new(),
    };
    let now = context.now().monotonic;
    let before = sample(now.minus(SAMPLE_EVERY));
    let interval = Interval::ending_with(&sample(now), Some(&before), None);
    let mut meter = context.store(|store| store.meter(key)).unwrap();
    meter.count(&job, &interval, Duration::MAX, &[]);
    let saved = context.store(|store| store.save_meters([(key, &meter)].into_iter()));
    saved.unwrap();
}

impl TwoNodes {
    /// Its owner has just been warned, unless the call after `skipping` others fails.
    fn warned_unless(failure: Option<(usize, Failure)>) -> Self {
        let n1 = Node::new(CONFIG);
        let n2 = n1.peer("n2");
        n2.health_check();
        connect(&[&n1, &n2]);
        for node in [&n1, &n2] {
            node.add_job(JOB);
            answer_on_job_socket(node);
        }
        n1.scheduler.cluster().running_jobs.push(RunningJob {
            id: JOB,
            running: true,
            nodes: "n[1-2]".into(),
            ..RunningJob::default()
        });

        let job = Self { n1, n2 };
        job.run_for(25, Some(0));
        take_controllers_calls(&job.n1);
        if let Some((skipping, failure)) = failure {
            job.n1.scheduler.fail_call(skipping, failure);
        }
        survive_crash(|| give_back::round(&job.n1.context(), &[JOB]).unwrap());
        job
    }

    fn warned() -> Self {
        let job = Self::warned_unless(None);
        assert_eq!(job.count(Call::Notify), 1);
        job
    }

    /// n1's GPU is idle, and n2's is this busy or not sampled.
    fn run_for(&self, seconds: u64, n2_busy: Option<u32>) {
        for _ in 0..seconds / SAMPLE_EVERY.as_secs() {
            self.n1.wait(SAMPLE_EVERY);
            add_sample(&self.n1, 0);
            n2_busy.inspect(|&busy| add_sample(&self.n2, busy));
        }
    }

    fn round(&self) {
        survive_crash(|| give_back::round(&self.n1.context(), &[]).unwrap());
    }

    fn count(&self, call: Call) -> usize {
        let cluster = self.n1.scheduler.cluster();
        cluster.carried_out.iter().filter(|it| **it == call).count()
    }

    fn given_back(&self) -> Option<Unused> {
        let jobs = self.n1.context().store(|store| store.jobs()).unwrap();
        jobs[0].1.given_back
    }

    /// How many calls the last round made before this one.
    fn calls_before(&self, call: Call) -> usize {
        let calls = &self.n1.scheduler.cluster().calls;
        let round = calls.iter().position(|it| *it == Call::RunningJob).unwrap();
        calls.iter().position(|it| *it == call).unwrap() - round
    }
}

#[test]
fn the_hook_and_the_status_follow_a_job_until_it_is_cancelled() {
    let job = TwoNodes::warned();
    let deadline = status::read(&job.n1.context()).unwrap().jobs[0].give_back;
    let in_grace = job.n1.context().now().wall.plus(Duration::from_secs(10));
    assert_eq!(
        deadline.map(|it| (it.step, it.at)),
        Some((Step::Cancel, in_grace))
    );

    take_controllers_calls(&job.n1);
    job.run_for(5, Some(0));
    job.round();
    assert_eq!(take_controllers_calls(&job.n1), []);

    job.run_for(10, Some(0));
    job.round();
    assert_eq!(
        (job.count(Call::Cancel), job.given_back()),
        (1, Some(Unused::Idle))
    );
    let idle = "job 7: all 2 of its GPUs have been idle for";
    assert_eq!(
        job.n1.take_notices(),
        [
            format!("{idle} 20 s, which is 0.0111 GPU-h"),
            format!(
                "{idle} 20 s, which is 0.0111 GPU-h; its owner has been warned that it will be \
                 cancelled in 10 s"
            ),
            format!("{idle} 35 s, which is 0.0194 GPU-h; it is being cancelled"),
        ]
    );
}

#[test]
fn whatever_is_amiss_on_the_other_node_keeps_the_job() {
    let troubles: [fn(&TwoNodes); 6] = [
        |job| job.run_for(5, Some(1)),
        |job| job.run_for(5, None),
        |job| connect(&[&job.n1]),
        |job| {
            job.n2.log_xid(0, 79);
            job.n2.health_check();
        },
        |job| {
            // Only Slurm's copy has this pause.
            connect(&[&job.n1]);
            pause_for(&job.n1, Some("n2"), None);
            connect(&[&job.n1, &job.n2]);
        },
        |job| {
            job.n1.scheduler.cluster().running_jobs[0].start =
                job.n1.context().now().wall.plus(Duration::from_hours(1))
        },
    ];
    for (number, trouble) in troubles.into_iter().enumerate() {
        let job = TwoNodes::warned();
        job.run_for(10, Some(0));
        trouble(&job);
        job.run_for(5, Some(0));
        job.round();
        assert_eq!(job.count(Call::Cancel), 0, "trouble {number}");
    }
}

#[test]
fn the_grace_begins_only_with_a_warning_that_is_known_to_have_arrived() {
    let skipping = TwoNodes::warned().calls_before(Call::Notify);
    for failure in Failure::ALL {
        let job = TwoNodes::warned_unless(Some((skipping, failure)));
        for cancels in [0, 1] {
            job.run_for(15, Some(0));
            job.round();
            assert_eq!(job.count(Call::Cancel), cancels, "{failure:?}");
        }
    }
}

#[test]
fn an_order_that_fails_is_given_again_only_after_a_new_warning() {
    let due = || {
        let job = TwoNodes::warned();
        job.run_for(15, Some(0));
        take_controllers_calls(&job.n1);
        job
    };
    let example = due();
    example.round();
    let skipping = example.calls_before(Call::Cancel);

    for failure in Failure::ALL {
        let job = due();
        job.n1.scheduler.fail_call(skipping, failure);
        job.round();
        let has_ended = matches!(failure, Failure::ReplyLost | Failure::CrashAfter);

        job.run_for(10, Some(0));
        job.round();
        assert_eq!(
            job.count(Call::Cancel),
            usize::from(has_ended),
            "{failure:?}"
        );
        assert_eq!(job.given_back().is_some(), has_ended, "{failure:?}");

        job.run_for(15, Some(0));
        job.round();
        assert_eq!(job.count(Call::Cancel), 1, "{failure:?}");
    }
}
