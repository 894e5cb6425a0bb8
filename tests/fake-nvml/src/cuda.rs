//! As much of the CUDA driver as `gpu-check` uses. Its kernel waits for the nanoseconds in its one parameter.

use std::time::Duration;

macro_rules! succeed {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> u32 {
            0
        }
    )+};
}

succeed!(cuInit cuDeviceGet cuDevicePrimaryCtxRetain cuCtxSetCurrent cuModuleLoadData cuModuleGetFunction cuCtxSynchronize);

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(uuid: &mut [u8; 16], _device: i32) -> u32 {
    let digits = crate::driver::machine()
        .and_then(|machine| Some(machine.gpus.first()?.uuid.strip_prefix("GPU-")?.replace('-', "")));
    digits.and_then(|digits| u128::from_str_radix(&digits, 16).ok()).map_or(1, |number| {
        *uuid = number.to_be_bytes();
        0
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchKernel(
    _: usize,
    _: u32,
    _: u32,
    _: u32,
    _: u32,
    _: u32,
    _: u32,
    _: u32,
    _: usize,
    parameters: &&u64,
    _: usize,
) -> u32 {
    std::thread::sleep(Duration::from_nanos(**parameters));
    0
}
