//! Run by the SPANK plugin, or as `Prolog=` in slurm.conf.

fn main() -> std::process::ExitCode {
    gpuvet_engine::hook::main(gpuvet_prolog_epilog::prolog)
}
