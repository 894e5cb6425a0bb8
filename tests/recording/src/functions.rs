//! The calls that are recorded, with their parameters as `nvml.h` declares them.
//!
//! None changes anything, or gives the name of a host or a process. Some are calls that gpuvet does
//! not make, so that a board need not be recorded again when it does.

use std::ops::RangeInclusive;

use nvml_wrapper_sys::bindings as sys;

use Parameter::{
    Below, Count, Device, Handle, Index, Length, List, Since, Struct, Text, Versioned, Wide, Word,
};

/// The most NVLinks that a GPU can have.
const LINKS: u32 = 36;

/// The ids for `nvmlDeviceGetFieldValues`, each of which gets a call of its own.
pub const FIELD_IDS: RangeInclusive<u32> = 1..=273;
/// The ids for `nvmlGpmMetricsGet`: the activity of the units and the decoders, and the traffic on
/// PCIe and NVLink.
pub const GPM_METRICS: [u32; 32] = [
    1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 20, 21, 30, 31, 32, 33, 34, 35, 36, 37, 40, 41, 42, 43,
    44, 45, 46, 47, 60, 61,
];

/// How many scopes of a field are recorded.
pub fn scopes_of_field(id: u32) -> u32 {
    match id {
        138..=141 | 146 | 161..=166 | 201..=222 => LINKS,
        // The links between a Grace CPU and its GPU.
        171 | 172 | 231..=234 => 10,
        // The power of the GPU, of its module and of its memory.
        185..=192 => 3,
        _ => 1,
    }
}

/// One parameter of a function.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Parameter {
    /// The handle of a GPU or of a MIG instance.
    Device,
    /// The index of a GPU, or the slot of a MIG instance.
    Index,
    /// A pointer to the handle for that index.
    Handle,
    /// A number or an enum. The call is recorded for each value below this one.
    Below(u32),
    /// A time, of which only later samples are wanted.
    Since,
    /// A pointer to a number of 32 bits.
    Word,
    /// A pointer to a number of 64 bits.
    Wide,
    /// A pointer to a struct of this many bytes.
    Struct(usize),
    /// A pointer to a struct that begins with its version. The call is recorded for each of these,
    /// given with the struct's size.
    Versioned(&'static [(u32, usize)]),
    /// A buffer for a C string.
    Text,
    /// The size of that buffer.
    Length,
    /// An array of structs of this many bytes each.
    List(usize),
    /// A pointer to the room in that array, which NVML replaces with how many it has.
    Count,
}

/// A function of NVML.
#[derive(Debug)]
pub struct Function {
    /// Its name in the library.
    pub name: &'static str,
    /// In their order.
    pub parameters: &'static [Parameter],
    /// Whether it is also recorded for each MIG instance.
    pub of_instances: bool,
}

impl Function {
    /// Looks a function up in [`FUNCTIONS`].
    pub fn named(name: &str) -> Option<&'static Self> {
        FUNCTIONS.iter().find(|function| function.name == name)
    }

    /// Every combination of inputs that it is recorded with.
    pub fn all_inputs(&self) -> Vec<Vec<u32>> {
        let mut combinations = vec![Vec::new()];
        for parameter in self.parameters {
            let values: Vec<u32> = match parameter {
                Below(end) => (0..*end).collect(),
                Versioned(versions) => versions.iter().map(version_word).collect(),
                _ => continue,
            };
            let mut longer = Vec::new();
            for earlier in &combinations {
                longer.extend(
                    values
                        .iter()
                        .map(|&value| [&earlier[..], &[value]].concat()),
                );
            }
            combinations = longer;
        }
        combinations
    }
}

/// How NVML names a version of a struct: its size, with the number in the top byte.
fn version_word(&(number, bytes): &(u32, usize)) -> u32 {
    number << 24 | bytes as u32
}

const fn function(name: &'static str, parameters: &'static [Parameter]) -> Function {
    Function {
        name,
        parameters,
        of_instances: false,
    }
}

const fn also_of_instances(name: &'static str, parameters: &'static [Parameter]) -> Function {
    Function {
        name,
        parameters,
        of_instances: true,
    }
}

const NUMBER: &[Parameter] = &[Device, Word];
const TWO_NUMBERS: &[Parameter] = &[Device, Word, Word];
const WIDE_NUMBER: &[Parameter] = &[Device, Wide];
const STRING: &[Parameter] = &[Device, Text, Length];
const PROCESSES: &[Parameter] = &[Device, Count, List(size_of::<sys::nvmlProcessInfo_t>())];

const PCI: Parameter = Struct(size_of::<sys::nvmlPciInfo_t>());
const ATTRIBUTES: Parameter = Struct(size_of::<sys::nvmlDeviceAttributes_t>());
const UTILIZATION: Parameter = Struct(size_of::<sys::nvmlUtilization_t>());
const PROCESS_SAMPLES: Parameter = List(size_of::<sys::nvmlProcessUtilizationSample_t>());
const VIOLATION: Parameter = Struct(size_of::<sys::nvmlViolationTime_t>());
const GPM_SUPPORT: Parameter = Struct(size_of::<sys::nvmlGpmSupport_t>());
const OLD_MEMORY: Parameter = Struct(size_of::<sys::nvmlMemory_t>());
const MEMORY: Parameter = Versioned(&[(2, size_of::<sys::nvmlMemory_v2_t>())]);
const SRAM: Parameter = Versioned(&[(1, size_of::<sys::nvmlEccSramErrorStatus_v1_t>())]);
const REPAIRS: Parameter = Versioned(&[(1, size_of::<sys::nvmlRepairStatus_v1_t>())]);
const ADDRESSING: Parameter = Versioned(&[(1, size_of::<sys::nvmlDeviceAddressingMode_v1_t>())]);
const C2C: Parameter = Struct(size_of::<sys::nvmlC2cModeInfo_v1_t>());
const TEMPERATURE: Parameter = Versioned(&[(1, size_of::<sys::nvmlTemperature_v1_t>())]);
const MARGIN: Parameter = Versioned(&[(1, size_of::<sys::nvmlMarginTemperature_v1_t>())]);
const OLD_FABRIC: Parameter = Struct(size_of::<sys::nvmlGpuFabricInfo_t>());
const FABRIC: Parameter = Versioned(&[
    (2, size_of::<sys::nvmlGpuFabricInfo_v2_t>()),
    (3, size_of::<sys::nvmlGpuFabricInfo_v3_t>()),
]);

/// The functions that need no code of their own to be recorded and replayed.
#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    function("nvmlSystemGetDriverVersion", &[Text, Length]),
    function("nvmlSystemGetNVMLVersion", &[Text, Length]),
    function("nvmlSystemGetCudaDriverVersion_v2", &[Word]),
    function("nvmlDeviceGetCount_v2", &[Word]),
    function("nvmlDeviceGetHandleByIndex_v2", &[Index, Handle]),

    // What a GPU is.
    also_of_instances("nvmlDeviceGetName", STRING),
    also_of_instances("nvmlDeviceGetUUID", STRING),
    function("nvmlDeviceGetSerial", STRING),
    function("nvmlDeviceGetBoardPartNumber", STRING),
    function("nvmlDeviceGetVbiosVersion", STRING),
    function("nvmlDeviceGetInforomImageVersion", STRING),
    function("nvmlDeviceGetGspFirmwareVersion", &[Device, Text]),
    function("nvmlDeviceValidateInforom", &[Device]),
    function("nvmlDeviceGetPciInfo_v3", &[Device, PCI]),
    function("nvmlDeviceGetIndex", NUMBER),
    function("nvmlDeviceGetMinorNumber", NUMBER),
    function("nvmlDeviceGetModuleId", NUMBER),
    function("nvmlDeviceGetArchitecture", NUMBER),
    function("nvmlDeviceGetBrand", NUMBER),
    function("nvmlDeviceGetCudaComputeCapability", TWO_NUMBERS),
    function("nvmlDeviceGetNumaNodeId", NUMBER),
    function("nvmlDeviceGetAddressingMode", &[Device, ADDRESSING]),
    function("nvmlDeviceGetC2cModeInfoV", &[Device, C2C]),
    function("nvmlDeviceGetPersistenceMode", NUMBER),
    function("nvmlDeviceGetComputeMode", NUMBER),
    function("nvmlDeviceGetVirtualizationMode", NUMBER),

    // MIG and GPM.
    function("nvmlDeviceGetMigMode", TWO_NUMBERS),
    function("nvmlDeviceGetMaxMigDeviceCount", NUMBER),
    function("nvmlDeviceGetMigDeviceHandleByIndex", &[Device, Index, Handle]),
    also_of_instances("nvmlDeviceGetGpuInstanceId", NUMBER),
    also_of_instances("nvmlDeviceGetAttributes_v2", &[Device, ATTRIBUTES]),
    function("nvmlGpmQueryDeviceSupport", &[Device, GPM_SUPPORT]),

    // Load, clocks and power.
    function("nvmlDeviceGetUtilizationRates", &[Device, UTILIZATION]),
    function("nvmlDeviceGetEncoderUtilization", TWO_NUMBERS),
    function("nvmlDeviceGetDecoderUtilization", TWO_NUMBERS),
    also_of_instances("nvmlDeviceGetComputeRunningProcesses_v3", PROCESSES),
    function("nvmlDeviceGetGraphicsRunningProcesses_v3", PROCESSES),
    function("nvmlDeviceGetProcessUtilization", &[Device, PROCESS_SAMPLES, Count, Since]),
    function("nvmlDeviceGetPerformanceState", NUMBER),
    function("nvmlDeviceGetClockInfo", &[Device, Below(4), Word]),
    function("nvmlDeviceGetMaxClockInfo", &[Device, Below(4), Word]),
    function("nvmlDeviceGetCurrentClocksEventReasons", WIDE_NUMBER),
    function("nvmlDeviceGetCurrentClocksThrottleReasons", WIDE_NUMBER),
    function("nvmlDeviceGetViolationStatus", &[Device, Below(6), VIOLATION]),
    function("nvmlDeviceGetPowerUsage", NUMBER),
    function("nvmlDeviceGetTotalEnergyConsumption", WIDE_NUMBER),
    function("nvmlDeviceGetEnforcedPowerLimit", NUMBER),
    function("nvmlDeviceGetPowerManagementLimit", NUMBER),
    function("nvmlDeviceGetPowerManagementDefaultLimit", NUMBER),
    function("nvmlDeviceGetPowerManagementLimitConstraints", TWO_NUMBERS),

    // Heat.
    function("nvmlDeviceGetTemperature", &[Device, Below(1), Word]),
    function("nvmlDeviceGetTemperatureV", &[Device, TEMPERATURE]),
    function("nvmlDeviceGetTemperatureThreshold", &[Device, Below(8), Word]),
    function("nvmlDeviceGetMarginTemperature", &[Device, MARGIN]),

    // Memory.
    function("nvmlDeviceGetMemoryInfo", &[Device, OLD_MEMORY]),
    also_of_instances("nvmlDeviceGetMemoryInfo_v2", &[Device, MEMORY]),
    function("nvmlDeviceGetEccMode", TWO_NUMBERS),
    function("nvmlDeviceGetTotalEccErrors", &[Device, Below(2), Below(2), Wide]),
    function("nvmlDeviceGetRemappedRows", &[Device, Word, Word, Word, Word]),
    function("nvmlDeviceGetSramEccErrorStatus", &[Device, SRAM]),
    function("nvmlDeviceGetRepairStatus", &[Device, REPAIRS]),

    // PCIe, NVLink and the fabric.
    function("nvmlDeviceGetCurrPcieLinkGeneration", NUMBER),
    function("nvmlDeviceGetCurrPcieLinkWidth", NUMBER),
    function("nvmlDeviceGetMaxPcieLinkGeneration", NUMBER),
    function("nvmlDeviceGetMaxPcieLinkWidth", NUMBER),
    function("nvmlDeviceGetPcieReplayCounter", NUMBER),
    function("nvmlDeviceGetNvLinkState", &[Device, Below(LINKS), Word]),
    function("nvmlDeviceGetGpuFabricInfo", &[Device, OLD_FABRIC]),
    function("nvmlDeviceGetGpuFabricInfoV", &[Device, FABRIC]),
];

/// The fake library's other functions. The recorder and the replay have code for each.
pub const NOT_IN_THE_TABLE: &[&str] = &[
    "nvmlInit_v2",
    "nvmlInitWithFlags",
    "nvmlShutdown",
    "nvmlErrorString",
    "nvmlDeviceGetHandleByUUID",
    "nvmlDeviceGetFieldValues",
    "nvmlDeviceSetPowerManagementLimit",
    "nvmlGpmSampleAlloc",
    "nvmlGpmSampleFree",
    "nvmlGpmSampleGet",
    "nvmlGpmMigSampleGet",
    "nvmlGpmMetricsGet",
];
