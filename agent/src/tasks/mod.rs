//! One file or folder for each thread. No task uses another.
