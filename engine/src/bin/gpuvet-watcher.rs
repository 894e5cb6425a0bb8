//! Started by the hooks; see [`gpuvet_engine::watcher`].

fn main() -> std::process::ExitCode {
    gpuvet_engine::watcher::main()
}
