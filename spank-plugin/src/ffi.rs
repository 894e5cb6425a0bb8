//! What Slurm looks up in the plugin.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{mem, panic, ptr};

use gpuvet_model::config::job_options::{self, JobOptions};
use gpuvet_model::install::release::Release;
use gpuvet_model::readings::process::LIVE_VIEW_VARIABLE;
use gpuvet_model::types::id::JobId;
use slurm_sys::spank_t;

use crate::environment::Environment;
use crate::option::GivenOption;
use crate::program::Installation;
use crate::step::{self, Step};
use crate::{Answer, Result, job, ras_address, syslog};

/// The name under which Slurm lists the plugin and its options.
#[unsafe(export_name = "plugin_name")]
pub static NAME: [u8; 7] = *b"gpuvet\0";
/// The kind of plugin that it is.
#[unsafe(export_name = "plugin_type")]
pub static TYPE: [u8; 6] = *b"spank\0";
/// The release of Slurm that it says it was built for.
#[unsafe(export_name = "plugin_version")]
pub static VERSION: AtomicU32 = AtomicU32::new(slurm_sys::SLURM_VERSION_NUMBER);

/// The loader runs this before Slurm reads [`VERSION`].
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = take_the_hosts_release;

/// slurmd and sbatch stop at a plugin of another release. This one uses only `spank.h`, which all
/// releases share, so it gives itself the release of the program that loads it.
extern "C" fn take_the_hosts_release() {
    // SAFETY: it takes nothing, and every program that loads plugins has it.
    let full_version = unsafe { slurm_sys::slurm_api_version() };
    let api = (full_version >> 16) as u32;
    if api != slurm_sys::API_VERSION {
        VERSION.store(Release::of_api(api).number(), Ordering::Relaxed);
    }
}

const SUCCESS: c_int = 0;
/// Through Slurm 24.11, a positive value would count as success.
const FAILURE: c_int = -1;

/// How sbatch hands the option on to each srun in the script, which would print a summary of its
/// own.
const INHERITED_SUMMARY: &str = "SLURM_SPANK__SLURM_SPANK_OPTION_gpuvet_gpuvet_summary";
/// The same for the preflight, which is over by then.
const INHERITED_PREFLIGHT: &str = "SLURM_SPANK__SLURM_SPANK_OPTION_gpuvet_gpuvet_preflight";
/// Linux starts no program with a longer variable.
const LONGEST_VARIABLE: usize = 128 << 10;

/// Exports each function under the name by which Slurm looks it up.
macro_rules! hooks {
    ($($name:ident => $hook:ident,)+) => {$(
        /// One of Slurm's hooks.
        ///
        /// # Safety
        /// `spank` is Slurm's handle for this call, and `argv` holds `argc` C strings.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(
            spank: spank_t,
            argc: c_int,
            argv: *const *const c_char,
        ) -> c_int {
            guarded(|| {
                // SAFETY: as the caller promises.
                let arguments = unsafe { texts(argc, argv) };
                let plugin = own_path().ok_or("cannot tell where the plugin is")?;
                $hook(&Spank(spank), &Installation { plugin, arguments })
            })
        }
    )+};
}

hooks! {
    slurm_spank_init => init,
    slurm_spank_job_prolog => job_prolog,
    slurm_spank_job_epilog => job_epilog,
    slurm_spank_init_post_opt => init_post_opt,
    slurm_spank_task_post_fork => task_post_fork,
    slurm_spank_task_exit => task_exit,
}

fn init(spank: &Spank, _: &Installation) -> Result<Answer> {
    spank.register_options();
    Ok(Answer::Accept)
}

fn job_prolog(spank: &Spank, installation: &Installation) -> Result<Answer> {
    job::run_hook(installation, "gpuvet-prolog", &spank.job_options())
}

fn job_epilog(_: &Spank, installation: &Installation) -> Result<Answer> {
    job::run_hook(installation, "gpuvet-epilog", &[])
}

fn init_post_opt(spank: &Spank, installation: &Installation) -> Result<Answer> {
    if let Some(step) = spank.users_step() {
        if step.is_batch {
            spank.unset(INHERITED_SUMMARY)?;
            spank.unset(INHERITED_PREFLIGHT)?;
        }
        ras_address::set(spank, JobId(step.job))?;
        step::begin(installation, &step)?;
        step::set_up_timings(installation, &step, spank)?;
    }
    Ok(Answer::Accept)
}

fn task_post_fork(spank: &Spank, _: &Installation) -> Result<Answer> {
    if spank.users_step().is_some() {
        tell_user(&step::take_note());
    }
    Ok(Answer::Accept)
}

fn task_exit(spank: &Spank, installation: &Installation) -> Result<Answer> {
    if let Some(step) = spank.users_step() {
        if !step::count_task_exit(&step, spank.task_has_failed()) {
            return Ok(Answer::Accept);
        }
        tell_user(&step::explain_failure(installation, &step));
        tell_user(&step::timings_summary(installation, &step));
        tell_user(&step::summary(installation, &step)?);
    }
    Ok(Answer::Accept)
}

/// Runs a hook so that no panic reaches Slurm, and no trouble of gpuvet's own stops a job.
fn guarded(hook: impl FnOnce() -> Result<Answer> + panic::UnwindSafe) -> c_int {
    let outcome = panic::catch_unwind(hook).unwrap_or_else(|_| Err("the plugin panicked".into()));
    match outcome {
        Ok(Answer::Accept) => SUCCESS,
        Ok(Answer::Refuse) => FAILURE,
        Err(why) => {
            let message = format!("{why}; the job goes on unchecked");
            slurm_error(&message);
            syslog::error(&message);
            SUCCESS
        }
    }
}

/// Writes to the log of the program that has loaded the plugin.
fn slurm_error(message: &str) {
    let message = CString::new(message).unwrap_or_default();
    // SAFETY: the format takes exactly one C string.
    unsafe { slurm_sys::slurm_error(c"gpuvet: %s".as_ptr(), message.as_ptr()) };
}

/// Writes to the step's output, unless there is nothing to say.
fn tell_user(message: &str) {
    if message.is_empty() {
        return;
    }
    let message = CString::new(message).unwrap_or_default();
    // SAFETY: the format takes exactly one C string.
    unsafe { slurm_sys::slurm_spank_log(c"%s".as_ptr(), message.as_ptr()) };
}

/// Slurm calls this for each `--gpuvet-` option that is given. It refuses a bad value at
/// submission. On a node it must not fail, which would drain that.
///
/// # Safety
/// `value` is null or a C string.
unsafe extern "C" fn take_option(index: c_int, value: *const c_char, remote: c_int) -> c_int {
    guarded(|| {
        let option = job_options::ALL
            .get(index as usize)
            .ok_or("no such option")?;
        let given = GivenOption {
            name: option.name.to_string_lossy().into(),
            // SAFETY: as the caller promises.
            value: unsafe { text(value) },
        };

        let is_on_node = remote != 0;
        if is_on_node {
            step::remember(given);
        } else if let Err(why) = JobOptions::default().set(&given.name, &given.value) {
            slurm_error(&why);
            return Ok(Answer::Refuse);
        }
        Ok(Answer::Accept)
    })
}

/// One of gpuvet's options as Slurm takes it. Slurm only reads the strings, and copies what it
/// keeps.
fn spank_option(index: usize) -> slurm_sys::spank_option {
    let option = &job_options::ALL[index];
    slurm_sys::spank_option {
        name: option.name.as_ptr().cast_mut(),
        arginfo: option.value.map_or(ptr::null(), CStr::as_ptr).cast_mut(),
        usage: option.help.as_ptr().cast_mut(),
        has_arg: option.value.is_some().into(),
        val: index as c_int,
        cb: Some(take_option),
    }
}

/// Slurm's handle, for the length of one hook.
struct Spank(spank_t);

impl Spank {
    fn register_options(&self) {
        for index in 0..job_options::ALL.len() {
            // SAFETY: the handle is valid, and the option outlives the call.
            unsafe { slurm_sys::spank_option_register(self.0, &mut spank_option(index)) };
        }
    }

    /// The options that the job was submitted with.
    fn job_options(&self) -> Vec<GivenOption> {
        (0..job_options::ALL.len())
            .filter_map(|index| self.job_option(index))
            .collect()
    }

    fn job_option(&self, index: usize) -> Option<GivenOption> {
        let mut option = spank_option(index);
        let mut value = ptr::null_mut();
        // SAFETY: the handle is valid, and both places outlive the call.
        let status = unsafe { slurm_sys::spank_option_getopt(self.0, &mut option, &mut value) };
        if status != 0 {
            return None;
        }
        Some(GivenOption {
            name: job_options::ALL[index].name.to_string_lossy().into(),
            // SAFETY: on success, `value` is null or a C string.
            value: unsafe { text(value) },
        })
    }

    /// Whether the task that has just ended exited with an error, or was killed.
    fn task_has_failed(&self) -> bool {
        let mut status: c_int = 0;
        // SAFETY: the handle is valid, and this item is one `int`. If there is none, it stays 0.
        unsafe {
            slurm_sys::spank_get_item(self.0, slurm_sys::S_TASK_EXIT_STATUS, &raw mut status)
        };
        status != 0
    }

    fn is_live_view(&self) -> bool {
        matches!(self.get(LIVE_VIEW_VARIABLE), Ok(Some(_)))
    }

    /// The step that this slurmstepd serves. `None` in any other program, and in the extern step
    /// and a live view's, which run nothing of the user's, and whose output nobody reads.
    fn users_step(&self) -> Option<Step> {
        // SAFETY: the handle is valid.
        let is_in_slurmstepd = unsafe { slurm_sys::spank_remote(self.0) } == 1;
        if !is_in_slurmstepd {
            return None;
        }
        let number = |item| {
            let mut number = 0_u32;
            // SAFETY: the handle is valid, and each item below is one `uint32_t`.
            let status = unsafe { slurm_sys::spank_get_item(self.0, item, &raw mut number) };
            (status == 0).then_some(number)
        };

        let id = number(slurm_sys::S_JOB_STEPID)?;
        if id == slurm_sys::GPUVET_SLURM_EXTERN_CONT || self.is_live_view() {
            return None;
        }
        Some(Step {
            is_batch: id == slurm_sys::GPUVET_SLURM_BATCH_SCRIPT,
            is_first_node: number(slurm_sys::S_JOB_NODEID)? == 0,
            node_count: number(slurm_sys::S_JOB_NNODES)?,
            job: number(slurm_sys::S_JOB_ID)?,
            local_tasks: number(slurm_sys::S_JOB_LOCAL_TASK_COUNT)?,
        })
    }
}

/// These work only in slurmstepd.
impl Environment for Spank {
    fn get(&self, name: &str) -> Result<Option<String>> {
        let variable = c_string(name)?;
        let mut value = vec![0; LONGEST_VARIABLE];
        let room = value.len() as c_int;
        // SAFETY: the handle is valid, the name is a C string, and `value` has that much room.
        let status =
            unsafe { slurm_sys::spank_getenv(self.0, variable.as_ptr(), value.as_mut_ptr(), room) };
        if status == slurm_sys::GPUVET_ESPANK_ENV_NOEXIST {
            return Ok(None);
        }
        succeeded(status, "read", name)?;
        // SAFETY: on success, Slurm has copied a C string there.
        Ok(Some(unsafe { text(value.as_ptr()) }))
    }

    fn set(&self, name: &str, value: &str) -> Result<()> {
        const OVERWRITE: c_int = 1;
        let (variable, value) = (c_string(name)?, c_string(value)?);
        // SAFETY: the handle is valid, and Slurm copies both C strings.
        let status = unsafe {
            slurm_sys::spank_setenv(self.0, variable.as_ptr(), value.as_ptr(), OVERWRITE)
        };
        succeeded(status, "set", name)
    }

    fn unset(&self, name: &str) -> Result<()> {
        let variable = c_string(name)?;
        // SAFETY: the handle is valid, and the name is a C string.
        let status = unsafe { slurm_sys::spank_unsetenv(self.0, variable.as_ptr()) };
        succeeded(status, "unset", name)
    }
}

fn succeeded(status: slurm_sys::spank_err_t, verb: &str, variable: &str) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(format!("cannot {verb} {variable}: Slurm's error {status}")),
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| error.to_string())
}

/// Copies a C string. Null gives an empty one.
///
/// # Safety
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: as the caller promises; the text is copied at once.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
}

/// Copies an array of C strings.
///
/// # Safety
/// `array` holds `count` pointers, each of which is null or a C string.
unsafe fn texts(count: c_int, array: *const *const c_char) -> Vec<String> {
    let mut texts = Vec::new();
    for index in 0..count {
        // SAFETY: as the caller promises.
        texts.push(unsafe { text(*array.offset(index as isize)) });
    }
    texts
}

/// The path that the plugin was loaded from.
fn own_path() -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain data, for which zero is a valid value.
    let mut info: libc::Dl_info = unsafe { mem::zeroed() };
    // The address is a private function's, since every plugin exports the same public names.
    // SAFETY: `info` outlives the call, and the address is only looked up.
    let found = unsafe { libc::dladdr(own_path as *const _, &mut info) } != 0;
    if !found || info.dli_fname.is_null() {
        return None;
    }
    // SAFETY: on success, the file name is the loader's own C string.
    let name = unsafe { CStr::from_ptr(info.dli_fname) };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}
