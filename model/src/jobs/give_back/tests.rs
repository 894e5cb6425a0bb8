use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::{Config, JobClass, Mode, Permit};
use crate::goodput::{
    self, Checkpoint, GpuProcess, GpuSample, Holding, Interval, Meter, Owner, Sample, Source,
};
use crate::jobs::RunningJob;
use crate::readings::allocation::Portion;
use crate::readings::job::Job;
use crate::readings::job::Unused::{self, Hung, Idle};
use crate::testing::{gpu_use, hung, job, sample};
use crate::types::id::{GpuUuid, JobId};
use crate::types::time::{Moment, Monotonic, UnixTime};

const CONFIG: &str = "policy.actions = ['give_back']
    [[jobs]]\npartition = 'short'\nwhen_unused = 'cancel'
    [[jobs]]\npartition = 'long'\nwhen_unused = 'requeue'
    [[jobs]]\npartition = 'any'\nwhen_unused = 'requeue_or_cancel'
    [[jobs]]\npartition = 'kind'\nwhen_unused = 'warn'
    [[jobs]]\nqos = 'eager'\nunused_after = '6s'\nunused_grace = '4s'";
const MINUTE: Duration = Duration::from_mins(1);

/// A job on two nodes with two GPUs each, and what its first node has said of it.
#[derive(Clone)]
struct Scene {
    config: Config,
    job: Job,
    running: RunningJob,
    nodes: Vec<Option<NodeUse>>,
    second: u64,
    history: History,
}

fn node(gpu_use: goodput::GpuUse) -> Option<NodeUse> {
    Some(NodeUse {
        gpu_use,
        checkpoints: Checkpoints::None,
        has_fault: false,
        observes: false,
    })
}

impl Scene {
    fn new(partition: &str) -> Self {
        let running = RunningJob {
            id: JobId(7),
            class: JobClass {
                partition: partition.into(),
                ..JobClass::default()
            },
            running: true,
            requeueable: true,
            ..RunningJob::default()
        };
        Self {
            config: Config::parse(CONFIG).unwrap(),
            job: Job {
                end: None,
                ..job(0.0, 0.0)
            },
            running,
            nodes: Vec::new(),
            second: 0,
            history: History::default(),
        }
    }

    /// By this minute of the job, all of its GPUs have been unused for so many minutes.
    fn at(&mut self, minute: u64, state: Unused, minutes: u32) -> &mut Self {
        self.second = minute * 60;
        self.nodes = vec![node(gpu_use(2, &[(state, minutes * 60); 2])); 2];
        self
    }

    fn other(&mut self) -> &mut NodeUse {
        self.nodes[1].as_mut().unwrap()
    }

    fn case(&self) -> Case<'_> {
        let now = Moment {
            monotonic: Monotonic(self.second * 1_000_000),
            wall: UnixTime::from_secs(self.second),
            ..Moment::default()
        };
        Case {
            config: &self.config,
            now,
            job: &self.job,
            running: &self.running,
            nodes: self.nodes.clone(),
        }
    }

    /// Each warning arrives at once.
    fn review(&mut self) -> Review {
        let mut history = self.history.clone();
        let case = self.case();
        let review = history.review(&case);
        if let Some(&Order::Warn(_, step)) = review.orders.last() {
            history.record_warning(&case, step, case.now.monotonic);
        }
        self.history = history;
        review
    }

    fn summaries(&mut self) -> Vec<String> {
        let orders = self.review().orders;
        orders.iter().map(|it| it.summary(&self.case())).collect()
    }

    fn verdict(&self) -> Verdict {
        decide(&self.case(), self.history.warning.as_ref())
    }
}

/// A job whose owner was warned at minute 60, and whose time is up.
fn due_to_end() -> Scene {
    let mut scene = Scene::new("short");
    scene.at(60, Idle, 60).review();
    scene.at(90, Idle, 90);
    scene
}

#[test]
fn a_job_is_reported_then_warned_and_ended_once_its_grace_is_over() {
    let mut scene = Scene::new("short");
    let idle = "job 7: all 4 of its GPUs have been idle for";
    assert_eq!(
        scene.at(30, Idle, 30).summaries(),
        [format!("{idle} 30 min, which is 2.00 GPU-h")]
    );
    assert_eq!(scene.review().again_in, Some(MINUTE * 30));

    let warning = scene.at(75, Idle, 75).review();
    assert_eq!(
        warning.orders[0].notice(&scene.case()).unwrap(),
        "gpuvet: warning: this job will be cancelled in 30 min, as all 4 of its GPUs have been \
         idle for 75 min, which is 5.00 GPU-h. To keep it, have a GPU do work, mark a step or \
         save a checkpoint."
    );
    let waiting = scene.at(104, Idle, 104).review();
    assert_eq!((waiting.orders, waiting.again_in), (vec![], Some(MINUTE)));
    assert_eq!(
        scene.at(105, Idle, 105).summaries(),
        [format!(
            "{idle} 105 min, which is 7.00 GPU-h; it is being cancelled"
        )]
    );
    assert_eq!(scene.verdict(), Verdict::Warn(Step::Cancel));
}

#[test]
fn the_last_step_goes_by_the_partition_and_by_what_can_be_done_to_the_job() {
    type Change = fn(&mut RunningJob);
    let (batch, salloc): (Change, Change) = (|_| (), |it| it.requeueable = false);
    let cases: [(_, Change, _); 9] = [
        ("other", batch, None),
        ("kind", batch, Some(Step::Warn)),
        ("short", salloc, Some(Step::Cancel)),
        ("short", |it| it.heterogeneous = true, Some(Step::Warn)),
        ("long", |it| it.restarts = 2, Some(Step::Requeue)),
        ("long", |it| it.restarts = 3, Some(Step::Hold)),
        ("long", salloc, Some(Step::Warn)),
        ("any", batch, Some(Step::Requeue)),
        ("any", salloc, Some(Step::Cancel)),
    ];
    for (partition, change, last_step) in cases {
        let mut scene = Scene::new(partition);
        change(&mut scene.running);
        let first = scene.at(60, Hung, 60).verdict();
        assert_eq!(first, last_step.map_or(Verdict::Leave, Verdict::Warn));

        scene.review();
        let expected = match last_step {
            None => Verdict::Leave,
            Some(Step::Warn) => Verdict::Warned(None),
            Some(step) => Verdict::End(step),
        };
        assert_eq!(scene.at(90, Hung, 90).verdict(), expected, "{partition}");
    }
}

#[test]
fn a_pod_is_ended_only_where_eviction_is_on_and_would_do_what_the_site_has_asked() {
    let pod = |namespace| {
        let mut scene = Scene::new(namespace);
        scene.running.pod = Some("ml/train-0".into());
        scene.at(60, Hung, 60);
        scene
    };
    assert!(pod("long").summaries()[0].ends_with("but policy.actions lacks evict"));

    type Change = fn(&mut RunningJob);
    let (bare, daemon): (Change, Change) =
        (|it| it.is_bare_pod = true, |it| it.requeueable = false);
    let cases: [(_, Change, _); 5] = [
        ("long", |_| (), Step::Requeue),
        ("long", bare, Step::Warn),
        ("any", bare, Step::Cancel),
        ("any", daemon, Step::Warn),
        ("short", daemon, Step::Warn),
    ];
    for (namespace, change, last_step) in cases {
        let mut scene = pod(namespace);
        scene.config.policy.actions.push(Permit::Evict);
        change(&mut scene.running);
        assert_eq!(scene.verdict(), Verdict::Warn(last_step), "{namespace}");
    }
}

#[test]
fn any_doubt_keeps_a_job_whose_time_is_up() {
    use Verdict::*;
    type Change = fn(&mut Scene);
    let would = |obstacle| Would(Step::Cancel, obstacle);
    let cases: [(Change, _); 15] = [
        (|_| (), End(Step::Cancel)),
        (|it| it.other().gpu_use.unused.truncate(1), Leave),
        (|it| it.nodes[1] = None, Unknown),
        (|it| it.nodes.clear(), Unknown),
        (
            |it| it.other().gpu_use.since_progress_s = Some(60.0),
            TooEarly(MINUTE * 59),
        ),
        (
            |it| it.other().gpu_use.unused[0].seconds = 3600.0,
            Warned(Some(MINUTE * 30)),
        ),
        (
            |it| it.running.resumed = Some(UnixTime(1)),
            Warn(Step::Cancel),
        ),
        (
            |it| it.running.class.partition = "long".into(),
            Warn(Step::Requeue),
        ),
        (|it| it.running.running = false, Spare(Spared::Suspended)),
        (|it| it.job.options.protect = true, Spare(Spared::Protected)),
        (|it| it.other().has_fault = true, Spare(Spared::Fault)),
        (
            |it| it.other().checkpoints = Checkpoints::Unreadable,
            Spare(Spared::UnreadablePath),
        ),
        (|it| it.other().observes = true, would(Obstacle::Observe)),
        (
            |it| it.config.mode = Mode::Observe,
            would(Obstacle::Observe),
        ),
        (|it| it.config.policy.actions.clear(), would(Obstacle::Off)),
    ];
    for (number, (change, expected)) in cases.into_iter().enumerate() {
        let mut scene = due_to_end();
        change(&mut scene);
        assert_eq!(scene.verdict(), expected, "case {number}");
    }
}

#[test]
fn only_roots_job_with_such_a_name_is_gpuvets_own() {
    for (user, orders) in [(0, 0), (1000, 2)] {
        let mut scene = Scene::new("short");
        scene.job.user = Some(user);
        scene.running.owner.name = Some("gpuvet-drill".into());
        assert_eq!(scene.at(60, Idle, 60).review().orders.len(), orders);
    }
}

#[test]
fn a_job_that_saves_checkpoints_has_the_time_that_one_may_take() {
    let mut scene = Scene::new("short");
    scene.running.class.qos = "eager".into();
    assert_eq!(
        scene.at(10, Hung, 10).verdict(),
        Verdict::Warn(Step::Cancel)
    );
    scene.other().checkpoints = Checkpoints::Reported;
    assert_eq!(scene.verdict(), Verdict::TooEarly(MINUTE * 20));
}

#[test]
fn a_pause_says_once_what_it_would_do_and_a_new_warning_follows_it() {
    let mut scene = due_to_end();
    scene.other().observes = true;
    assert!(scene.summaries()[0].ends_with(
        "it would be cancelled 30 min after a warning, but one of its nodes is paused or in \
         observe mode"
    ));
    let again = scene.review();
    assert_eq!((again.orders, again.again_in), (vec![], Some(MINUTE * 60)));
    assert_eq!(
        scene.at(150, Idle, 150).verdict(),
        Verdict::Warn(Step::Cancel)
    );
}

#[test]
fn a_job_that_uses_some_of_its_gpus_is_reported_once_and_then_costs_nothing() {
    let mut scene = Scene::new("short");
    let busy = gpu_use(2, &[]);
    scene.at(600, Idle, 600).nodes[0] = node(busy.clone());
    assert!(scene.history.needs_review(&busy));
    assert_eq!(
        scene.summaries(),
        ["job 7: 2 of its 4 GPUs have been idle for 10 h, which is 20.0 GPU-h"]
    );
    let again = scene.review();
    assert_eq!((again.orders, again.again_in), (vec![], None));
    assert!(!scene.history.needs_review(&busy));
}

/// Whether a job that has this portion of a GPU is ended, if each sample of its device is `gpu`.
fn is_ended(portion: Portion, gpu: &GpuSample) -> bool {
    let neighbour = (portion == Portion::Shareable).then(|| Holding {
        job: JobId(8),
        device: gpu.uuid.clone(),
        share: Some(0.5),
    });
    let mut scene = Scene::new("short");
    scene.running.class.qos = "eager".into();
    scene.job.portions = vec![portion];
    let (mut meter, mut previous) = (Meter::default(), None);
    for second in 1..30 {
        let next = Sample {
            gpus: vec![gpu.clone()],
            ..sample(second, 0)
        };
        let interval = Interval::ending_with(&next, previous.as_ref(), None);
        meter.count(&scene.job, &interval, MINUTE, neighbour.as_slice());
        scene.second = second;
        scene.nodes = vec![meter.gpu_use(&scene.job, next.taken).and_then(node)];
        previous = Some(next);
        if let Some(Order::End(..)) = scene.review().orders.last() {
            return true;
        }
    }
    false
}

#[test]
fn a_job_on_a_shared_gpu_is_ended_only_if_none_of_the_work_can_be_its_own() {
    let (own, other) = (Owner::Job(JobId(7)), Owner::Job(JobId(8)));
    type Processes<'a> = &'a [(Owner, Option<u32>)];
    let cases: [(Processes, u32, bool); 7] = [
        (&[(other, Some(60))], 0, true),
        (&[(own, Some(0)), (other, Some(60))], 0, true),
        (&[(own, Some(0)), (other, Some(60))], 30, false),
        (&[(own, Some(1)), (other, Some(60))], 0, false),
        (&[(own, None), (other, None)], 0, false),
        (&[(own, Some(0)), (Owner::MpsServer, Some(60))], 0, false),
        (&[], 0, false),
    ];
    for (processes, video, expected) in cases {
        let process = |&(owner, busy_percent): &_| GpuProcess {
            pid: 1,
            busy_percent,
            owner,
        };
        let gpu = GpuSample {
            processes: Some(processes.iter().map(process).collect()),
            video_percent: Some(video),
            ..sample(0, 60).gpus.remove(0)
        };
        assert_eq!(is_ended(Portion::Shareable, &gpu), expected, "{gpu:?}");
    }
}

#[test]
fn a_job_on_a_mig_instance_is_ended_only_if_that_instance_is_seen_to_be_idle() {
    let named = |name: &str| Some(GpuUuid(name.into()));
    for (instance, busy_percent, video_percent, expected) in [
        (named("MIG-1"), Some(0), Some(0), true),
        (named("MIG-1"), Some(1), None, false),
        (named("MIG-1"), Some(0), Some(30), false),
        (named("MIG-1"), None, None, false),
        (named("MIG-2"), Some(0), Some(0), false),
        (None, Some(0), Some(0), false),
    ] {
        let gpu = GpuSample {
            uuid: GpuUuid("MIG-1".into()),
            instance_share: Some(0.25),
            busy_percent,
            video_percent,
            ..GpuSample::default()
        };
        assert_eq!(
            is_ended(Portion::Instance(instance), &gpu),
            expected,
            "{gpu:?}"
        );
    }
}

/// What one node does in one second.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Second {
    Idle,
    Hung,
    /// Its watcher does not answer, and goes on sampling an idle GPU.
    Silent,
    LightWork,
    Copy,
    Video,
    Step,
    /// A file changes, on a server whose clock is far behind.
    Checkpoint,
    Stopped,
    NoUtilisation,
    NoGpu,
    /// Its watcher or its sampler is away, and then begins anew.
    NoSample,
}

impl Second {
    fn is_unused(self) -> bool {
        matches!(self, Self::Idle | Self::Hung | Self::Silent)
    }

    fn sample(self, second: u64) -> Option<Sample> {
        let mut sample = sample(second, 0);
        let gpu: &mut GpuSample = &mut sample.gpus[0];
        match self {
            Self::Idle | Self::Silent | Self::Step | Self::Checkpoint => {}
            Self::Hung => *gpu = hung(gpu.clone()),
            Self::LightWork => gpu.busy_percent = Some(1),
            Self::Copy => gpu.memory_percent = Some(1),
            Self::Video => gpu.video_percent = Some(1),
            Self::Stopped => sample.stopped_jobs.push(JobId(7)),
            Self::NoUtilisation => gpu.busy_percent = None,
            Self::NoGpu => sample.gpus.clear(),
            Self::NoSample => return None,
        }
        Some(sample)
    }
}

/// One node's meter, as its watcher feeds it.
#[derive(Default)]
struct Watcher {
    meter: Meter,
    previous: Option<Sample>,
}

impl Watcher {
    fn live(&mut self, job: &Job, second: u64, what: Second) -> Option<NodeUse> {
        let progress = &mut self.meter.progress;
        if what == Second::Step {
            progress.add_step(goodput::Step {
                at: UnixTime::from_secs(second),
                number: second,
                loss: None,
            });
        }
        if what == Second::Checkpoint {
            let (at, source) = (UnixTime(second), Source::Path);
            progress.add_checkpoint(Checkpoint { at, source }, MINUTE);
        }
        let sample = what.sample(second);
        if let Some(sample) = &sample {
            let interval = Interval::ending_with(sample, self.previous.as_ref(), None);
            self.meter.count(job, &interval, MINUTE, &[]);
        }
        self.previous = sample;
        let gpu_use = self.meter.gpu_use(job, Monotonic(second * 1_000_000))?;
        node(gpu_use).filter(|_| what != Second::Silent)
    }
}

/// Stretches of seconds, most of which are unused.
fn any_life() -> impl Strategy<Value = Vec<Second>> {
    use Second::*;
    let unused = (
        prop::sample::select(vec![Idle, Idle, Hung, Silent]),
        1..16_usize,
    );
    let others = vec![
        LightWork,
        Copy,
        Video,
        Step,
        Checkpoint,
        Stopped,
        NoUtilisation,
        NoGpu,
        NoSample,
    ];
    let stretch = prop_oneof![3 => unused, 1 => (prop::sample::select(others), 1..3_usize)];
    let seconds = |all: Vec<(Second, usize)>| all.iter().flat_map(|&(it, n)| vec![it; n]).collect();
    prop::collection::vec(stretch, 0..12).prop_map(seconds)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_job_is_ended_only_after_a_whole_wait_and_grace_without_a_sign_of_life_or_a_doubt(
        lives in [any_life(), any_life()],
    ) {
        let (after, grace) = (6, 4);
        let mut scene = Scene::new("short");
        scene.running.class.qos = "eager".into();
        let mut watchers: [Watcher; 2] = Default::default();
        let (mut last_doubt, mut warned, mut has_ended) = (0, None, false);

        let calm_from = lives[0].len().max(lives[1].len()) as u64;
        for second in 1..=calm_from + 1 + after + grace {
            let of_node = |node: usize| lives[node].get(second as usize - 1).copied();
            let now = [0, 1].map(|node| of_node(node).unwrap_or(Second::Idle));
            if !now.iter().all(|it| it.is_unused()) {
                (last_doubt, warned) = (second, None);
            }
            scene.second = second;
            let answer = |node: usize| watchers[node].live(&scene.job, second, now[node]);
            scene.nodes = [0, 1].map(answer).into();

            match scene.review().orders.last() {
                Some(Order::Warn(..)) => warned = Some(second),
                Some(Order::End(..)) => {
                    prop_assert!(second - last_doubt >= after + grace);
                    prop_assert!(warned.take().is_some_and(|at| second - at >= grace));
                    prop_assert!(!now.contains(&Second::Silent));
                    has_ended = true;
                }
                _ => {}
            }
        }
        prop_assert!(has_ended);
    }
}
