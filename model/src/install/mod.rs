//! Slurm's config files, and whether a site has gpuvet installed rightly.
//!
//! [`setup`] plans the changes that a site's files need, and [`doctor`] finds what is still wrong.

pub mod doctor;
pub mod gres;
pub mod release;
pub mod setup;
mod site_checks;
mod site_files;
pub mod slurm_conf;

pub use site_checks::missing_site_checks;
pub use site_files::SiteFiles;
