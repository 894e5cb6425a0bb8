fn main() {
    // Slurm unloads plugins with dlclose, which Rust's thread-local destructors do not survive.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
