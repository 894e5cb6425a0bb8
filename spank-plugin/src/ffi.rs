//! What Slurm looks up in the plugin.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{mem, panic};

use slurm_sys::spank_t;

#[unsafe(export_name = "plugin_name")]
pub static NAME: [u8; 7] = *b"gpuvet\0";
#[unsafe(export_name = "plugin_type")]
pub static TYPE: [u8; 6] = *b"spank\0";
#[unsafe(export_name = "plugin_version")]
pub static VERSION: u32 = slurm_sys::SLURM_VERSION_NUMBER;

/// For `gpuvet doctor`, which cannot load a plugin to ask it.
#[unsafe(export_name = "gpuvet_built_for")]
pub static BUILT_FOR: [u8; 23] = {
    let mut marker = *b"gpuvet is for Slurm: ..";
    (marker[21], marker[22]) =
        ((slurm_sys::SLURM_VERSION_NUMBER >> 16) as u8, (slurm_sys::SLURM_VERSION_NUMBER >> 8) as u8);
    marker
};

/// # Safety
/// `argv` holds `argc` C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slurm_spank_job_prolog(_: spank_t, argc: c_int, argv: *const *const c_char) -> c_int {
    // SAFETY: as the caller promises.
    unsafe { hook("gpuvet-prolog", argc, argv) }
}

/// # Safety
/// `argv` holds `argc` C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slurm_spank_job_epilog(_: spank_t, argc: c_int, argv: *const *const c_char) -> c_int {
    // SAFETY: as the caller promises.
    unsafe { hook("gpuvet-epilog", argc, argv) }
}

/// # Safety
/// `argv` holds `argc` C strings.
unsafe fn hook(program: &str, argc: c_int, argv: *const *const c_char) -> c_int {
    let outcome = panic::catch_unwind(|| {
        // SAFETY: as the caller promises.
        let options = (0..argc).map(|index| unsafe { CStr::from_ptr(*argv.offset(index as isize)) }.to_str());
        let options: Vec<&str> = options.collect::<Result<_, _>>().map_err(|error| format!("an option: {error}"))?;
        crate::run(&own_path().ok_or("cannot tell where the plugin is")?, program, &options)
    });
    match outcome.unwrap_or_else(|_| Err("the plugin panicked".into())) {
        Ok(true) => 0,
        // Through Slurm 24.11, a positive value would count as success.
        Ok(false) => -1,
        Err(trouble) => {
            let trouble = CString::new(trouble).unwrap_or_default();
            // SAFETY: the format takes exactly one C string.
            unsafe { slurm_sys::slurm_error(c"gpuvet: %s; the job goes on unchecked".as_ptr(), trouble.as_ptr()) };
            0
        }
    }
}

fn own_path() -> Option<PathBuf> {
    // SAFETY: Dl_info is plain data. On success its file name is the loader's own C string.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        // A private function, since every plugin exports the same public names.
        let found = libc::dladdr(own_path as *const _, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}
