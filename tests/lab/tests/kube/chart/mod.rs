//! The Helm chart and the image.

mod installed;
mod policy;
mod rendered;
