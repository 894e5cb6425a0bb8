# package.sh defines the gpuvet_ macros. The programs are already built and stripped.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global __provides_exclude_from ^/usr/lib/slurm/
%global __requires_exclude ^libslurm

Name: gpuvet
Version: %{gpuvet_version}
Release: %{gpuvet_revision}
Summary: GPU health checks and goodput for Slurm %{gpuvet_slurm}
License: (MIT OR Apache-2.0) AND GPL-2.0-or-later
%if "%{gpuvet_packaged}" != "no"
# With a version, Slurm could not be upgraded before gpuvet.
Requires: slurm
%endif

%description
Keeps jobs off bad NVIDIA GPUs, and records in sacct how much of each job's
GPU time was useful.

%install
mkdir -p %{buildroot}
cp -a %{gpuvet_root}/. %{buildroot}

%post -f %{gpuvet_scripts}/postinst

%preun -f %{gpuvet_scripts}/prerm

%files
%dir /etc/gpuvet
/usr/bin/gpuvet
/usr/sbin/gpuvet-*
/usr/libexec/gpuvet
/usr/lib/slurm/gpuvet.so
/usr/lib/systemd/system/gpuvet-*
/usr/share/bash-completion/completions/gpuvet
/usr/share/fish/vendor_completions.d/gpuvet.fish
/usr/share/zsh/site-functions/_gpuvet
/usr/share/gpuvet
/usr/share/man/man[158]/gpuvet*
%doc /usr/share/doc/gpuvet
