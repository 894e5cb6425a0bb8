//! NVML's exported functions. A `&mut` argument has the ABI of the pointer that `nvml.h` declares.

use std::ffi::{CStr, c_char};
use std::time::UNIX_EPOCH;

use gpuvet_sim::{Fabric, Gpu, PciAddress};
use nvml_wrapper_sys::bindings as sys;

use crate::driver::{self, INVALID_ARGUMENT, NOT_SUPPORTED, Outcome};
use crate::{fields, gpm};

const NOT_FOUND: u32 = sys::nvmlReturn_enum_NVML_ERROR_NOT_FOUND;
const INSUFFICIENT_SIZE: u32 = sys::nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE;
const NVIDIA_VENDOR_ID: u32 = 0x10de;
const LEAST_POWER_LIMIT_MW: u32 = 200_000;
const MOST_LINKS: u32 = 18;
const MOST_MIG_INSTANCES: u32 = 7;

/// Exports functions whose body gets the machine, and returns an [`Outcome`].
macro_rules! system_functions {
    ($($name:ident($machine:pat $(, $argument:ident: $type:ty)*) $body:block)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> sys::nvmlReturn_t {
            let arguments = [$(crate::replay::register(&$argument)),*];
            if let Some(code) = crate::replay::answer(stringify!($name), &arguments) {
                return code;
            }
            driver::call(stringify!($name), |$machine| $body)
        }
    )+};
}

/// Exports functions whose first argument is a handle. Their body gets its GPU.
macro_rules! device_functions {
    ($($name:ident($gpu:ident $(, $argument:ident: $type:ty)*) $body:block)+) => {
        system_functions! {$(
            $name(machine, device: sys::nvmlDevice_t $(, $argument: $type)*) {
                let $gpu = driver::gpu(machine, device)?;
                $body
            }
        )+}
    };
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(_: sys::nvmlReturn_t) -> *const c_char {
    c"simulated error".as_ptr()
}

// Starting, and finding GPUs.
system_functions! {
    nvmlInit_v2(machine) { driver::init(machine) }
    nvmlInitWithFlags(machine, _flags: u32) { driver::init(machine) }
    nvmlShutdown(_) { driver::shut_down() }
    nvmlSystemGetDriverVersion(machine, text: *mut c_char, length: u32) {
        put_text(array(text, length), &machine.driver_version)
    }
    nvmlDeviceGetCount_v2(machine, count: &mut u32) { put(count, Some(machine.gpus.len() as u32)) }
    nvmlDeviceGetHandleByIndex_v2(machine, index: u32, device: &mut sys::nvmlDevice_t) {
        driver::gpu(machine, driver::handle(index))?;
        put(device, Some(driver::open(machine, index)))
    }
    nvmlDeviceGetHandleByUUID(machine, uuid: *const c_char, device: &mut sys::nvmlDevice_t) {
        // SAFETY: NVML's contract is that this is a C string.
        let uuid = unsafe { CStr::from_ptr(uuid) }.to_string_lossy();
        let index = machine.gpus.iter().position(|gpu| gpu.uuid == uuid).ok_or(NOT_FOUND)?;
        put(device, Some(driver::open(machine, index as u32)))
    }
    nvmlDeviceGetPersistenceMode(machine, device: sys::nvmlDevice_t, mode: &mut u32) {
        driver::gpu(machine, device)?;
        put(mode, Some((!machine.startup.persistence_off).into()))
    }
}

// What a GPU is.
device_functions! {
    nvmlDeviceGetName(gpu, text: *mut c_char, length: u32) {
        put_text(array(text, length), &gpu.name)
    }
    nvmlDeviceGetUUID(gpu, text: *mut c_char, length: u32) {
        put_text(array(text, length), &gpu.uuid)
    }
    nvmlDeviceGetSerial(gpu, text: *mut c_char, length: u32) {
        put_optional_text(array(text, length), &gpu.nameplate.serial)
    }
    nvmlDeviceGetBoardPartNumber(gpu, text: *mut c_char, length: u32) {
        put_optional_text(array(text, length), &gpu.nameplate.part_number)
    }
    nvmlDeviceGetVbiosVersion(gpu, text: *mut c_char, length: u32) {
        put_optional_text(array(text, length), &gpu.nameplate.vbios)
    }
    nvmlDeviceGetInforomImageVersion(gpu, text: *mut c_char, length: u32) {
        put_optional_text(array(text, length), &gpu.nameplate.inforom)
    }
    nvmlDeviceGetGspFirmwareVersion(gpu, text: *mut c_char) {
        put_optional_text(array(text, sys::NVML_GSP_FIRMWARE_VERSION_BUF_SIZE), &gpu.nameplate.gsp)
    }
    nvmlDeviceValidateInforom(gpu) {
        if gpu.inforom_corrupt.ok_or(NOT_SUPPORTED)? {
            return Err(sys::nvmlReturn_enum_NVML_ERROR_CORRUPTED_INFOROM);
        }
        Ok(())
    }
    nvmlDeviceGetNumaNodeId(gpu, node: &mut u32) { put(node, gpu.numa_node) }
    nvmlDeviceGetC2cModeInfoV(gpu, is_on: &mut u32) { put(is_on, gpu.numa_node.map(|_| 1)) }
    nvmlDeviceGetVirtualizationMode(gpu, mode: &mut u32) {
        put(mode, Some(gpu.passed_through.into()))
    }
    nvmlDeviceGetMinorNumber(gpu, minor: &mut u32) { put(minor, gpu.minor) }
    nvmlDeviceGetPciInfo_v3(gpu, pci: &mut sys::nvmlPciInfo_t) { put_pci_info(pci, gpu) }
    nvmlDeviceGetFieldValues(gpu, count: u32, wanted: *mut sys::nvmlFieldValue_t) {
        for field in array(wanted, count) {
            fields::fill(gpu, field);
        }
        Ok(())
    }
}

// MIG and GPM.
system_functions! {
    nvmlDeviceGetMigDeviceHandleByIndex(
        machine, gpu: sys::nvmlDevice_t, slot: u32, device: &mut sys::nvmlDevice_t
    ) {
        let handle = driver::instance_handle(gpu, slot);
        driver::instance(machine, handle).ok_or(NOT_FOUND)?;
        put(device, Some(handle))
    }
    nvmlDeviceGetGpuInstanceId(machine, device: sys::nvmlDevice_t, id: &mut u32) {
        put(id, driver::instance(machine, device).map(|instance| instance.id))
    }
    nvmlGpmSampleAlloc(_, sample: &mut *mut gpm::Sample) {
        put(sample, Some(Box::into_raw(Box::default())))
    }
    nvmlGpmSampleFree(_, _sample: Box<gpm::Sample>) { Ok(()) }
    nvmlGpmMetricsGet(_, request: &mut sys::nvmlGpmMetricsGet_t) { gpm::metrics(request) }
}

device_functions! {
    nvmlDeviceGetMigMode(gpu, current: &mut u32, pending: &mut u32) {
        put(current, gpu.mig.map(u32::from))?;
        put(pending, gpu.mig.map(u32::from))
    }
    nvmlDeviceGetMaxMigDeviceCount(gpu, count: &mut u32) {
        gpu.mig.ok_or(NOT_SUPPORTED)?;
        put(count, Some(MOST_MIG_INSTANCES))
    }
    nvmlDeviceGetAttributes_v2(gpu, attributes: &mut sys::nvmlDeviceAttributes_t) {
        put(&mut attributes.gpuInstanceSliceCount, gpu.mig_slices)?;
        put(&mut attributes.computeInstanceSliceCount, gpu.mig_slices)
    }
    nvmlGpmQueryDeviceSupport(gpu, support: &mut sys::nvmlGpmSupport_t) {
        put(&mut support.isSupportedDevice, Some(gpu.activity.is_some().into()))
    }
    nvmlGpmSampleGet(gpu, sample: &mut gpm::Sample) { sample.take(gpu) }
    nvmlGpmMigSampleGet(gpu, id: u32, sample: &mut gpm::Sample) {
        let instance = gpu.instances.iter().find(|instance| instance.id == id);
        sample.take(&instance.ok_or(INVALID_ARGUMENT)?.gpu)
    }
}

// Load, clocks and power.
device_functions! {
    nvmlDeviceGetUtilizationRates(gpu, rates: &mut sys::nvmlUtilization_t) {
        put(&mut rates.gpu, gpu.busy_percent)?;
        put(&mut rates.memory, Some(gpu.memory_percent))
    }
    nvmlDeviceGetEncoderUtilization(_gpu, _percent: &mut u32, _period_us: &mut u32) {
        Err(NOT_SUPPORTED)
    }
    nvmlDeviceGetDecoderUtilization(gpu, percent: &mut u32, period_us: &mut u32) {
        put(period_us, Some(200_000))?;
        put(percent, Some(gpu.decoder_percent))
    }
    nvmlDeviceGetComputeRunningProcesses_v3(
        gpu, count: &mut u32, list: *mut sys::nvmlProcessInfo_t
    ) {
        let capacity = std::mem::replace(count, gpu.processes.len() as u32);
        if capacity < *count {
            return Err(INSUFFICIENT_SIZE);
        }
        // With no process to report, `list` may be null and must not be touched.
        for (at, &pid) in gpu.processes.iter().enumerate() {
            array(list, capacity)[at].pid = pid;
        }
        Ok(())
    }
    nvmlDeviceGetProcessUtilization(
        gpu, list: *mut sys::nvmlProcessUtilizationSample_t, count: &mut u32, last_seen_us: u64
    ) {
        put_process_samples(gpu, list, count, last_seen_us)
    }
    nvmlDeviceGetClockInfo(gpu, clock: u32, mhz: &mut u32) { put_sm_clock(mhz, clock, gpu.sm_mhz) }
    nvmlDeviceGetMaxClockInfo(gpu, clock: u32, mhz: &mut u32) {
        put_sm_clock(mhz, clock, gpu.max_sm_mhz)
    }
    nvmlDeviceGetCurrentClocksEventReasons(gpu, bits: &mut u64) { put(bits, gpu.clock_reasons) }
    nvmlDeviceGetCurrentClocksThrottleReasons(gpu, bits: &mut u64) { put(bits, gpu.clock_reasons) }
    nvmlDeviceGetPowerUsage(gpu, power: &mut u32) { put(power, gpu.power_mw) }
    nvmlDeviceGetTotalEnergyConsumption(gpu, energy: &mut u64) { put(energy, gpu.energy_mj()) }
    nvmlDeviceGetEnforcedPowerLimit(gpu, limit: &mut u32) { put(limit, gpu.power_limit_mw) }
    nvmlDeviceGetPowerManagementLimit(gpu, limit: &mut u32) { put(limit, gpu.power_limit_mw) }
    nvmlDeviceGetPowerManagementDefaultLimit(gpu, limit: &mut u32) {
        put(limit, gpu.default_power_limit_mw)
    }
    nvmlDeviceGetPowerManagementLimitConstraints(gpu, least: &mut u32, most: &mut u32) {
        put(least, Some(LEAST_POWER_LIMIT_MW))?;
        put(most, gpu.default_power_limit_mw)
    }
    nvmlDeviceSetPowerManagementLimit(gpu, limit: u32) {
        let most = gpu.default_power_limit_mw.ok_or(NOT_SUPPORTED)?;
        if !(LEAST_POWER_LIMIT_MW..=most).contains(&limit) {
            return Err(INVALID_ARGUMENT);
        }
        driver::set_power_limit(&gpu.uuid, limit)
    }
}

// Heat.
device_functions! {
    nvmlDeviceGetTemperature(gpu, _sensor: u32, degrees: &mut i32) { put(degrees, gpu.temperature) }
    nvmlDeviceGetTemperatureV(gpu, reading: &mut sys::nvmlTemperature_v1_t) {
        require_version::<sys::nvmlTemperature_v1_t>(reading.version, 1)?;
        put(&mut reading.temperature, gpu.temperature)
    }
    nvmlDeviceGetTemperatureThreshold(gpu, kind: u32, degrees: &mut i32) {
        let threshold = match kind {
            1 => gpu.slowdown_temperature,
            2 => gpu.max_memory_temperature,
            3 => gpu.max_temperature,
            _ => None,
        };
        put(degrees, threshold)
    }
    nvmlDeviceGetMarginTemperature(gpu, margin: &mut sys::nvmlMarginTemperature_v1_t) {
        require_version::<sys::nvmlMarginTemperature_v1_t>(margin.version, 1)?;
        let zero_at = gpu.margins.ok_or(NOT_SUPPORTED)?.zero_at;
        put(&mut margin.marginTemperature, gpu.temperature.map(|now| zero_at - now))
    }
}

// Memory.
device_functions! {
    nvmlDeviceGetMemoryInfo_v2(gpu, memory: &mut sys::nvmlMemory_v2_t) {
        require_version::<sys::nvmlMemory_v2_t>(memory.version, 2)?;
        put(&mut memory.used, gpu.memory_used_mib.map(|mib| mib << 20))
    }
    nvmlDeviceGetEccMode(gpu, current: &mut u32, pending: &mut u32) {
        put(current, gpu.ecc_enabled.map(u32::from))?;
        put(pending, gpu.ecc_enabled.map(u32::from))
    }
    nvmlDeviceGetTotalEccErrors(gpu, uncorrected: u32, aggregate: u32, count: &mut u64) {
        if uncorrected != 1 {
            return put(count, gpu.corrected);
        }
        let earlier = if aggregate == 1 { gpu.lifetime_uncorrectable } else { 0 };
        put(count, gpu.uncorrectable.map(|recent| recent + earlier))
    }
    nvmlDeviceGetRemappedRows(
        gpu, corrected: &mut u32, uncorrectable: &mut u32, pending: &mut u32, failed: &mut u32
    ) {
        let rows = gpu.remapped_rows.ok_or(NOT_SUPPORTED)?;
        *corrected = rows.corrected;
        *uncorrectable = rows.uncorrectable;
        *pending = rows.pending.into();
        *failed = rows.failed.into();
        Ok(())
    }
    nvmlDeviceGetSramEccErrorStatus(gpu, status: &mut sys::nvmlEccSramErrorStatus_v1_t) {
        require_version::<sys::nvmlEccSramErrorStatus_v1_t>(status.version, 1)?;
        put(&mut status.bThresholdExceeded, gpu.sram_threshold_exceeded.map(u32::from))
    }
}

// PCIe, NVLink and the fabric.
device_functions! {
    nvmlDeviceGetCurrPcieLinkGeneration(gpu, generation: &mut u32) {
        put(generation, gpu.pcie_link.map(|link| link.generation))
    }
    nvmlDeviceGetCurrPcieLinkWidth(gpu, lanes: &mut u32) {
        put(lanes, gpu.pcie_link.map(|link| link.lanes))
    }
    nvmlDeviceGetPcieReplayCounter(gpu, count: &mut u32) { put(count, gpu.pcie_replays) }
    nvmlDeviceGetNvLinkState(gpu, link: u32, state: &mut u32) {
        if link >= MOST_LINKS {
            return Err(INVALID_ARGUMENT);
        }
        put(state, gpu.links.get(link as usize).map(|&is_up| is_up.into()))
    }
    nvmlDeviceGetGpuFabricInfo(gpu, info: &mut sys::nvmlGpuFabricInfo_t) {
        info.state = fabric_state(gpu);
        info.status = gpu.fabric.unwrap_or(Fabric::HEALTHY).status;
        Ok(())
    }
    nvmlDeviceGetGpuFabricInfoV(gpu, info: &mut sys::nvmlGpuFabricInfo_v3_t) {
        let fabric = gpu.fabric.unwrap_or(Fabric::HEALTHY);
        if fabric.version == 3 {
            require_version::<sys::nvmlGpuFabricInfo_v3_t>(info.version, 3)?;
            info.healthSummary = health_summary(fabric);
        } else {
            require_version::<sys::nvmlGpuFabricInfo_v2_t>(info.version, 2)?;
        }
        info.healthMask = health_mask(fabric);
        info.state = fabric_state(gpu);
        info.status = fabric.status;
        Ok(())
    }
}

/// Gives the caller a value, or tells it that the GPU has none.
fn put<T>(place: &mut T, value: Option<T>) -> Outcome {
    *place = value.ok_or(NOT_SUPPORTED)?;
    Ok(())
}

fn put_text(buffer: &mut [c_char], text: &str) -> Outcome {
    if buffer.len() <= text.len() {
        return Err(INSUFFICIENT_SIZE);
    }
    for (place, byte) in buffer.iter_mut().zip(text.bytes().chain([0])) {
        *place = byte as c_char;
    }
    Ok(())
}

fn put_optional_text(buffer: &mut [c_char], text: &Option<String>) -> Outcome {
    put_text(buffer, text.as_ref().ok_or(NOT_SUPPORTED)?)
}

/// Only the graphics clock and the SMs' clock are simulated, and they are the same.
fn put_sm_clock(place: &mut u32, clock: u32, mhz: Option<u32>) -> Outcome {
    if clock > sys::nvmlClockType_enum_NVML_CLOCK_SM {
        return Err(NOT_SUPPORTED);
    }
    put(place, mhz)
}

/// One sample of each busy process, stamped with the present. Like NVML, it fails where there is no
/// new sample, and tells a caller without a buffer how large that must be.
fn put_process_samples(
    gpu: &Gpu,
    list: *mut sys::nvmlProcessUtilizationSample_t,
    count: &mut u32,
    last_seen_us: u64,
) -> Outcome {
    if gpu.mig == Some(true) {
        return Err(NOT_SUPPORTED);
    }
    let now_us = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
    let mut busy = gpu.process_percent.clone();
    busy.retain(|_, percent| *percent > 0);
    if busy.is_empty() || now_us <= last_seen_us {
        return Err(NOT_FOUND);
    }

    let capacity = std::mem::replace(count, busy.len() as u32);
    if list.is_null() || capacity < *count {
        return Err(INSUFFICIENT_SIZE);
    }
    for (sample, (pid, percent)) in array(list, capacity).iter_mut().zip(busy) {
        sample.pid = pid;
        sample.timeStamp = now_us;
        sample.smUtil = percent;
    }
    Ok(())
}

fn put_pci_info(pci: &mut sys::nvmlPciInfo_t, gpu: &Gpu) -> Outcome {
    let PciAddress {
        domain,
        bus,
        device,
    } = gpu.pci;
    pci.domain = domain;
    pci.bus = bus;
    pci.device = device;
    pci.pciDeviceId = gpu.device_id << 16 | NVIDIA_VENDOR_ID;
    pci.pciSubSystemId = 0x16c1 << 16 | NVIDIA_VENDOR_ID;
    // A domain of eight digits does not fit.
    let mut legacy = format!("{domain:04X}:{bus:02X}:{device:02X}.0");
    legacy.truncate(pci.busIdLegacy.len() - 1);
    put_text(&mut pci.busIdLegacy, &legacy)?;
    put_text(
        &mut pci.busId,
        &format!("{domain:08X}:{bus:02X}:{device:02X}.0"),
    )
}

/// Only for a pointer and length that a caller of NVML has passed.
fn array<'a, T>(start: *mut T, length: u32) -> &'a mut [T] {
    // SAFETY: NVML's contract is that the caller's array has this many elements.
    unsafe { std::slice::from_raw_parts_mut(start, length as usize) }
}

/// A struct's version field holds its size, and in the top byte its version's number.
fn require_version<T>(given: u32, number: u32) -> Outcome {
    if given != size_of::<T>() as u32 | number << 24 {
        return Err(sys::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
    }
    Ok(())
}

fn fabric_state(gpu: &Gpu) -> u8 {
    const NO_FABRIC: u8 = 0;
    const IN_PROGRESS: u8 = 2;
    const COMPLETED: u8 = 3;
    match gpu.fabric {
        None => NO_FABRIC,
        Some(fabric) if fabric.completed => COMPLETED,
        Some(_) => IN_PROGRESS,
    }
}

fn health_summary(fabric: Fabric) -> u8 {
    const HEALTHY: u8 = 1;
    const UNHEALTHY: u8 = 2;
    const LIMITED_CAPACITY: u8 = 3;
    if fabric.unhealthy_route {
        UNHEALTHY
    } else if fabric.degraded_bandwidth {
        LIMITED_CAPACITY
    } else {
        HEALTHY
    }
}

/// Each condition has two bits, in which 1 is true and 2 is false.
fn health_mask(fabric: Fabric) -> u32 {
    let bits = |holds: bool| if holds { 1 } else { 2 };
    bits(fabric.unhealthy_route) << 4 | bits(fabric.degraded_bandwidth)
}
