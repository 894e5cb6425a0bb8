# make [install]   build gpuvet against the Slurm under SLURM_PREFIX [and install it under PREFIX]
# make deb, rpm    make a package of it, under target/packages
#                  with ARCH=aarch64, these cross-build for Arm
# make demo        show it at work on a real Slurm with simulated GPUs; `make lab` gives a shell there
# make demo-kube   the same on a real Kubernetes; `make lab-kube` gives a shell there
# make check       rustfmt, clippy and the unit tests, with no root and no Slurm
# make test        that, and the tests on real Slurm; docs/development/testing.md has the longer ones
# make test-arm    cross-build for Arm, and run the unit and command tests under qemu-user
# make simulate    run the engine on 1,000 simulated nodes for a year, with no root and no Slurm
# make docs        rewrite the generated parts of docs/reference
# make gpu-check   check its readings and load tests on a real GPU, and record the board for a test

PREFIX ?= /usr/local
SLURM_PREFIX ?= /usr
# The Slurm release in the lab: 22.05, 24.11 or 26.05.
SLURM ?= 24.11
CARGO ?= cargo
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
BUILT := $(TARGET)/release
BUILD_CARGO = $(CARGO)
export SLURM_PREFIX
export SLURM_ETC = $(if $(filter-out /usr,$(SLURM_PREFIX)),$(SLURM_PREFIX)/etc,/etc/slurm)

RELEASES := 22.05 24.11 26.05
SUITE_22.05 := bookworm
SUITE_24.11 := trixie
SUITE_26.05 := forky

HOST_ARCH := $(shell uname -m)
ARCH := $(HOST_ARCH)
# What cross-building for Arm needs, and all that it makes, is under this directory.
ARM := $(TARGET)/arm
ARM_TRIPLE := aarch64-unknown-linux-gnu
ARM_LAB := $(ARM)/$(SLURM)
ARM_QEMU := $(ARM)/qemu/usr/bin/qemu-aarch64
ARM_CARGO = env PATH="$(ARM)/rust/bin:$$PATH" CARGO_TARGET_DIR=$(ARM) CARGO_BUILD_TARGET=$(ARM_TRIPLE) \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	BINDGEN_EXTRA_CLANG_ARGS=--sysroot=/usr/aarch64-linux-gnu $(CARGO)
# The packaging scripts run the gpuvet that they install, for its manual and its version.
ARM_EMULATOR := $(ARM_QEMU) -L /usr/aarch64-linux-gnu

ifneq ($(ARCH),$(HOST_ARCH))
ifneq ($(ARCH),aarch64)
$(error ARCH must be aarch64 or $(HOST_ARCH))
endif
BUILT := $(ARM)/$(ARM_TRIPLE)/release
BUILD_CARGO = $(ARM_CARGO)
export EMULATOR := $(ARM_EMULATOR)
all watcher gpu-check: arm-tools
install deb rpm: $(ARM)/qemu/ready
# Unless it is told where an Arm host's Slurm is, it builds against Debian's.
ifeq ($(SLURM_SYSROOT)$(filter-out /usr,$(SLURM_PREFIX)),)
export SLURM_SYSROOT := $(ARM_LAB)/root
all: $(ARM_LAB)/root/ready
endif
endif

.DEFAULT_GOAL := all
.PHONY: all watcher install uninstall deb rpm check check-python arm-tools check-arm test-arm demo lab test test-all lint deny test-commands test-cluster test-install test-upgrade test-recipes test-vm simulate soak fuzz bench gpu-check kernels lab-build other-build needs-root
.NOTPARALLEL:

PRODUCT := gpuvet gpuvet-diag gpuvet-healthcheck gpuvet-node gpuvet-prolog-epilog gpuvet-slurm-helper gpuvet-spank
all: watcher
	$(BUILD_CARGO) build --release --locked $(PRODUCT:%=--package %)

# It and its sampler have a profile of their own, which keeps them small.
watcher:
	$(BUILD_CARGO) build --profile watcher --locked --package gpuvet-watcher
	install -D -t "$(BUILT)" "$(BUILT:/release=/watcher)"/gpuvet-watcher "$(BUILT:/release=/watcher)"/gpuvet-sampler

# Under sudo, cargo is often not on the PATH. Then this installs what `make` has built.
install: $(if $(shell command -v $(CARGO)),all)
	packaging/install.sh "$(BUILT)" "$(PREFIX)" "$(DESTDIR)"

uninstall:
	cd "$(DESTDIR)$(PREFIX)" && rm -rf libexec/gpuvet bin/gpuvet lib/slurm/gpuvet.so lib/systemd/system/gpuvet-*.service \
		$(addprefix sbin/gpuvet-,healthcheck prolog epilog) $(addprefix share/,gpuvet doc/gpuvet man/man[158]/gpuvet* \
		bash-completion/completions/gpuvet fish/vendor_completions.d/gpuvet.fish zsh/site-functions/_gpuvet)

deb rpm: all
	packaging/package.sh $@ "$(BUILT)" "$(TARGET)/packages"

# These need Slurm's headers, so `make lint` checks them against the lab's.
LINK_SLURM := slurm-sys gpuvet-slurm-helper gpuvet-spank

check:
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --workspace $(LINK_SLURM:%=--exclude %) --all-targets -- -D warnings
	$(CARGO) test --locked --workspace $(LINK_SLURM:%=--exclude %) --exclude gpuvet-lab --quiet

PYTHON_TOOLS := $(TARGET)/python-tools
PYTHON_TESTS := -B -m unittest discover --start-directory python/tests
$(PYTHON_TOOLS)/ready: python/requirements-dev.txt
	@python3 -c 'import ensurepip' 2>/dev/null || $(SUDO) tests/lab/install-tools.sh
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

check-python: $(PYTHON_TOOLS)/ready
	$(PYTHON_TOOLS)/bin/ruff check --no-cache
	$(PYTHON_TOOLS)/bin/ruff format --no-cache --check
	$(PYTHON_TOOLS)/bin/mypy --strict --cache-dir $(PYTHON_TOOLS)/mypy-cache python/gpuvet
	$(PYTHON_TOOLS)/bin/python $(PYTHON_TESTS)
	$(PYTHON_TOOLS)/bin/pip install --quiet --upgrade --target $(PYTHON_TOOLS)/installed ./python
	diff --recursive --exclude __pycache__ python/gpuvet $(PYTHON_TOOLS)/installed/gpuvet

SEED ?= 1
NODES ?= 1000
DAYS ?= 365
simulate:
	$(CARGO) run --locked --profile simulation --package gpuvet-simulation -- --seed $(SEED) \
		$(if $(BAD_DAYS),--bad-days $(BAD_DAYS),--nodes $(NODES) --days $(DAYS))

# The lab.

LAB := $(TARGET)/lab/$(SLURM)
# The release that a test of upgrades takes gpuvet from.
OTHER_SLURM := $(if $(filter 26.05,$(SLURM)),24.11,26.05)
PROFILE := dev
LAB_BUILT = $(TARGET)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# Real machines' output, which is not in this repository. Without it, the tests that read it show as ignored.
CORPUS := $(abspath $(or $(GPUVET_CORPUS),$(wildcard ../shared/corpus)))
# The servers that the recipes of conf/notify are tested against.
RECEIVERS := $(TARGET)/receivers
# Kubernetes's programs, and a container runtime.
KUBERNETES_VERSION := 1.34.3
KUBE := $(TARGET)/kubernetes-$(KUBERNETES_VERSION)
IN_LAB = $(SUDO) env GPUVET_KUBE=$(KUBE) GPUVET_LAB=$(LAB) GPUVET_BUILT=$(LAB_BUILT) GPUVET_CORPUS=$(CORPUS) GPUVET_RECEIVERS=$(RECEIVERS) \
	GPUVET_OTHER_LAB=$(TARGET)/lab/$(OTHER_SLURM) $(if $(KEEP),GPUVET_KEEP_LAB=1) $(if $(JITTER),GPUVET_JITTER=$(JITTER))
CARGO_TEST = $(CARGO) test --locked --workspace --config 'target."cfg(all())".runner="$(IN_LAB)"'

LAB_GOALS := demo lab demo-kube lab-kube test-kube lint test-commands test-cluster test-install test-nccl test-upgrade test-recipes test-vm soak bench lab-build kube-build
$(LAB_GOALS): SLURM_PREFIX = /usr
$(LAB_GOALS): export SLURM_SYSROOT = $(LAB)/root
$(LAB_GOALS): SLURM_ETC = /etc/slurm

needs-root:
	@test -n "$(SUITE_$(SLURM))" || { echo "SLURM must be one of $(RELEASES)."; exit 1; }
	@test -z "$(SUDO)" || echo "This needs root, through sudo: to install missing build tools with apt," \
		"unpack Slurm under $(TARGET)/lab, and run it in its own namespaces. No service is left running."
	@$(SUDO) tests/lab/install-tools.sh

$(LAB)/root/ready: tests/lab/make-root.sh tests/lab/unpack.sh | needs-root
	@mkdir -p $(LAB)
	$(SUDO) env DEBIAN_MIRROR=$(DEBIAN_MIRROR) $< $(SUITE_$(SLURM)) $(@D)

lab-build: $(LAB)/root/ready
	$(CARGO) build --locked --workspace --profile $(PROFILE)
	$(if $(filter release,$(PROFILE)),$(MAKE) --no-print-directory watcher)
	rm -rf $(LAB)/install
	packaging/install.sh $(LAB_BUILT) /opt/gpuvet $(LAB)/install

other-build:
	$(MAKE) --no-print-directory lab-build SLURM=$(OTHER_SLURM)

demo: lab-build
	@$(IN_LAB) $(LAB_BUILT)/gpuvet-lab demo

lab: lab-build
	@$(IN_LAB) $(LAB_BUILT)/gpuvet-lab shell $(SITE)

# What differs between Slurm's releases: the calls to it, how it runs hooks, and how it treats drains and reboots.
BY_RELEASE := admins:: doctor:: expedite:: goodput_job_kinds:: installation:: packages:: prolog:: recovery:: repairs:: running_jobs:: \
	crashes:: give_back:: goodput_suspension:: hung_rank:: live_view:: power_saving:: preflight:: sites:: slurm_settings:: \
	slurm_upgrade:: timings::any_kind timings::newer

test: check check-python lint check-arm test-commands test-kube
	$(MAKE) --no-print-directory test-cluster SLURM=22.05 TESTS="$(BY_RELEASE)"
	$(MAKE) --no-print-directory test-cluster SLURM=26.05 TESTS="$(BY_RELEASE)"
	$(MAKE) --no-print-directory test-cluster SLURM=24.11

test-all: check check-python lint check-arm test-commands test-kube
	for release in $(RELEASES); do $(MAKE) --no-print-directory test-cluster SLURM=$$release || exit; done

# conda-forge has cargo-deny ready built. Without micromamba it is compiled once, which takes some minutes.
DENY_VERSION := 0.19.0
DENY := $(TARGET)/cargo-deny-$(DENY_VERSION)
$(DENY)/bin/cargo-deny:
ifneq ($(shell command -v micromamba),)
	micromamba create --quiet --yes --prefix $(DENY) --override-channels --channel conda-forge cargo-deny=$(DENY_VERSION)
else
	$(CARGO) install --locked --root $(DENY) cargo-deny@$(DENY_VERSION)
endif

# Advisories are left out, because their database is on the network.
deny: $(DENY)/bin/cargo-deny
	$< --locked check licenses sources

lint: $(LAB)/root/ready deny
	$(CARGO) clippy --locked $(LINK_SLURM:%=--package %) --all-targets -- -D warnings
	shellcheck .ci/run conf/notify/*.sh diag/*/*.sh node/src/gpu/*/*.sh packaging/*.sh packaging/postinst packaging/prerm tests/*/*.sh tests/lab/kube/*.sh tests/lab/sites/*.sh tests/lab/sites/*/*.sh
	@grep -q $$(sha256sum <diag/kernels/kernels.cu | cut -c1-64) diag/kernels/kernels.ptx || { echo "Run make kernels."; exit 1; }

$(RECEIVERS)/ready: tests/lab/unpack.sh | needs-root
	DEBIAN_MIRROR=$(DEBIAN_MIRROR) $< bookworm $(@D) prometheus-alertmanager python3-aiosmtpd
	mkdir -p $(@D)/tmp
	touch $@

test-commands: lab-build $(RECEIVERS)/ready
	@$(SUDO) tests/lab/install-tools.sh curl jq
	@command -v chromium >/dev/null || $(SUDO) tests/lab/install-tools.sh chromium
	$(CARGO_TEST) --test command -- $(if $(CORPUS),--include-ignored) $(TESTS)

.PHONY: docs
docs:
	$(MAKE) --no-print-directory test-commands TESTS="manual::generated:: update-snapshots"

# A lab mostly waits for Slurm, so more run at once than there are cores.
test-cluster: other-build lab-build
	@command -v rpmbuild >/dev/null || $(SUDO) tests/lab/install-tools.sh rpm
	$(CARGO_TEST) --test cluster -- --test-threads=4 $(if $(filter 22.05,$(SLURM)),--skip newer_slurm) \
		$(if $(filter-out 26.05,$(SLURM)),--skip expedite::) $(TESTS)

# The manual's recipes, with conda-forge's programs. The lab has them in its /usr/local.
RECIPES := $(TARGET)/recipes
FROM_CONDA_FORGE := micromamba create --quiet --yes --override-channels --channel conda-forge
$(RECIPES)/ready:
	@command -v micromamba >/dev/null || { echo "This needs micromamba, to get PyTorch and Apptainer."; exit 1; }
	rm -rf $(@D)
	$(FROM_CONDA_FORGE) --prefix $(@D)/oldest-python python=3.6
	$(FROM_CONDA_FORGE) --prefix $(@D)/local --relocate-prefix /usr/local pytorch-cpu=2.14 numpy apptainer=1.4
	touch $@

$(KUBE)/programs/ready:
	@command -v micromamba >/dev/null || { echo "This needs micromamba, to get Kubernetes from conda-forge:" \
		"https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"; exit 1; }
	rm -rf $(@D)
	$(FROM_CONDA_FORGE) --prefix $(@D) $(patsubst %,kubernetes-%=$(KUBERNETES_VERSION),server node client) \
		kubernetes-helm=4.2.0 etcd=3.4.16
	touch $@

$(KUBE)/runtime/ready: tests/lab/unpack.sh | needs-root
	DEBIAN_MIRROR=$(DEBIAN_MIRROR) $< bookworm $(@D) busybox-static containerd containernetworking-plugins runc
	touch $@

.PHONY: kube-build test-kube demo-kube lab-kube
kube-build: $(KUBE)/programs/ready $(KUBE)/runtime/ready lab-build

test-kube: kube-build
	$(CARGO_TEST) --test kube -- --test-threads=2 $(TESTS)

demo-kube: kube-build
	@$(IN_LAB) $(LAB_BUILT)/gpuvet-lab demo-kube

lab-kube: kube-build
	@$(IN_LAB) $(LAB_BUILT)/gpuvet-lab shell-kube

test-recipes: IN_LAB += GPUVET_RECIPES=$(RECIPES)/local
test-recipes: lab-build $(RECIPES)/ready
	$(RECIPES)/oldest-python/bin/python $(PYTHON_TESTS)
	$(CARGO_TEST) --test cluster -- --ignored --test-threads=1 $(or $(TESTS),recipes::)

# The last release. It is built once, without optimisation, from this repository's history.
# Its `gpuvet manual` would trip a debug assertion of clap's, which its release build does not have.
RELEASED_COMMIT := 8802d5c
RELEASED_TREE := $(TARGET)/released/$(RELEASED_COMMIT)
RELEASED_INSTALL := $(LAB)/released/$(RELEASED_COMMIT)
# That release does not know Slurm 26.05.
RELEASED_SLURM := $(if $(filter 26.05,$(SLURM)),24.11,$(SLURM))

$(RELEASED_INSTALL)/ready: $(LAB)/root/ready
	mkdir -p $(RELEASED_TREE)
	git archive --output $(RELEASED_TREE).tar $(RELEASED_COMMIT)
	tar -xf $(RELEASED_TREE).tar -C $(RELEASED_TREE)
	cd $(RELEASED_TREE) && SLURM_PREFIX=$(LAB)/root/usr SLURM_RPATH= $(CARGO) build --locked --target-dir target \
		--config profile.dev.debug=false --config profile.dev.strip=true \
		--config profile.dev.package.clap_builder.debug-assertions=false \
		--workspace $(addprefix --exclude gpuvet-,fake-nvml fuzz gpu-check lab sim)
	$(RELEASED_TREE)/packaging/install.sh $(RELEASED_TREE)/target/debug /opt/gpuvet $(@D)
	touch $@

test-upgrade: IN_LAB += GPUVET_RELEASED=$(RELEASED_INSTALL)
test-upgrade: lab-build $(RELEASED_INSTALL)/ready
	$(CARGO_TEST) --test cluster -- --ignored release_upgrade::

# Builds what is committed twice more, from a git URL and away from this tree.
test-install: lab-build
	$(MAKE) --no-print-directory test-upgrade SLURM=$(RELEASED_SLURM)
	rm -rf $(LAB)/clone
	git clone --quiet file://$(CURDIR) $(LAB)/clone/source
	CARGO_TARGET_DIR=$(TARGET)/clone $(MAKE) -C $(LAB)/clone/source install SLURM_PREFIX=$(SLURM_PREFIX) \
		SLURM_ETC=$(SLURM_ETC) PREFIX=/opt/gpuvet DESTDIR=$(LAB)/clone
	rm -rf $(LAB)/clone/source
	SLURM_PREFIX=/nowhere $(CARGO) install --locked --git file://$(CURDIR) --root $(LAB)/clone/cargo --target-dir $(TARGET)/clone gpuvet
	$(CARGO_TEST) --test cluster -- --ignored from_git

# Arm, from another architecture.

arm-tools:
	@command -v aarch64-linux-gnu-gcc >/dev/null && test -d /usr/aarch64-linux-gnu/include || \
		$(SUDO) tests/lab/install-tools.sh gcc-aarch64-linux-gnu libc6-dev-arm64-cross
	@packaging/arm-rust.sh $(ARM)/rust

$(ARM_LAB)/root/ready: tests/lab/unpack.sh
	@$(MAKE) --no-print-directory needs-root
	DEBIAN_MIRROR=$(DEBIAN_MIRROR) $< $(SUITE_$(SLURM)):arm64 $(@D) libslurm-dev slurm-client
	touch $@

# Installing it would have every Arm program on this machine run in it. From trixie on, it is static.
$(ARM)/qemu/ready: tests/lab/unpack.sh
	@$(MAKE) --no-print-directory needs-root
	DEBIAN_MIRROR=$(DEBIAN_MIRROR) $< trixie $(@D) qemu-user
	touch $@

ifeq ($(HOST_ARCH),aarch64)
check-arm: check lint
test-arm: check test-commands
else
check-arm test-arm: SLURM_PREFIX = /usr
check-arm test-arm: export SLURM_SYSROOT = $(ARM_LAB)/root

check-arm: arm-tools $(ARM_LAB)/root/ready
	$(ARM_CARGO) check --locked --workspace --all-targets

ARM_SKIPPED := tests/lab/arm-skipped.txt
test-arm: ARM_TESTS = $(shell awk '/^[a-z]/ { print "--skip", $$1 }' $(ARM_SKIPPED)) $(TESTS)
test-arm: LAB = $(ARM_LAB)
test-arm: LAB_BUILT = $(ARM)/$(ARM_TRIPLE)/debug
test-arm: IN_LAB += $(CURDIR)/tests/lab/emulate-arm.sh $(ARM_QEMU)
test-arm: CARGO_TEST = $(ARM_CARGO) test --locked --workspace --no-fail-fast --config 'target."cfg(all())".runner="$(IN_LAB)"'
test-arm: arm-tools $(ARM_LAB)/root/ready $(ARM)/qemu/ready $(RECEIVERS)/ready
	$(ARM_CARGO) build --locked --workspace
	rm -rf $(LAB)/install
	EMULATOR="$(ARM_EMULATOR)" packaging/install.sh $(LAB_BUILT) /opt/gpuvet $(LAB)/install
	@$(SUDO) tests/lab/install-tools.sh chromium curl jq rpm
	$(IN_LAB) tests/lab/arm-packages.sh $(LAB_BUILT) $(LAB)/root
	@sed -n 's/^\([a-z][^ ]*\) */Skipped under qemu-user: \1: /p' $(ARM_SKIPPED)
	$(CARGO_TEST) --exclude gpuvet-lab --quiet -- $(ARM_TESTS)
	$(CARGO_TEST) --test command -- $(if $(CORPUS),--include-ignored) $(ARM_TESTS)
endif

# The virtual machine. Its kernel, systemd and Slurm are those of one Debian release.

VM := $(TARGET)/vm
VM_SLURM := 24.11
VM_FILES := $(filter-out tests/vm/make-root.sh tests/vm/qemu.sh,$(shell find tests/vm -type f))

$(VM)/qemu/ready: tests/lab/unpack.sh | needs-root
	@mkdir -p $(VM)
	DEBIAN_MIRROR=$(DEBIAN_MIRROR) $< $(SUITE_$(VM_SLURM)) $(@D) qemu-system-x86
	touch $@

$(VM)/root.tar: tests/vm/make-root.sh | needs-root
	@mkdir -p $(VM)
	@$(SUDO) tests/lab/install-tools.sh mmdebstrap
	$(SUDO) env DEBIAN_MIRROR=$(DEBIAN_MIRROR) $< $(SUITE_$(VM_SLURM)) $@

$(VM)/image/ready: $(VM)/root.tar $(VM_FILES)
	@$(SUDO) tests/lab/install-tools.sh e2fsprogs
	$(SUDO) tests/vm/make-image.sh $< $(@D)

# Each test has a guest of its own, which keeps one core busy.
GUESTS ?= 1
test-vm: IN_LAB += GPUVET_VM=$(VM)
test-vm: lab-build $(VM)/qemu/ready $(VM)/image/ready
	@test "$(SLURM) $$(uname -m)" = "$(VM_SLURM) x86_64" || { echo "The guest has Slurm $(VM_SLURM), on x86_64."; exit 1; }
	package=$$(packaging/package.sh deb $(LAB_BUILT) $(VM)) && mv "$$package" $(VM)/gpuvet.deb
	$(CARGO_TEST) --test vm -- --test-threads=$(GUESTS) $(TESTS)

JOBS ?= 1000
soak: IN_LAB += SOAK_JOBS=$(JOBS) SOAK_SEED=$(SEED)
soak: lab-build
	$(CARGO_TEST) --test cluster -- --nocapture soak::$(TESTS)

# NCCL's real RAS runs with no GPU. The test's offsets are those of this release, for x86_64.
NCCL := $(TARGET)/nccl-2.32.7
NCCL_LIBRARY := $(NCCL)/nvidia/nccl/lib/libnccl.so.2
$(NCCL_LIBRARY):
	python3 -m pip install --quiet --no-deps --target $(NCCL) nvidia-nccl-cu12==2.32.7

.PHONY: test-nccl
test-nccl: IN_LAB += NCCL_LIBRARY=$(NCCL_LIBRARY)
test-nccl: lab-build $(NCCL_LIBRARY)
	@test $(HOST_ARCH) = x86_64 || { echo "This runs only on x86_64."; exit 1; }
	$(CARGO_TEST) --test nccl -- --test-threads=1 $(TESTS)

MINUTES ?= 10
fuzz:
	tests/fuzz/run.sh "$(TARGET)/fuzz" $(MINUTES)

$(TARGET)/gcm/ready: | needs-root
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet gpucm==0.0.2 'opentelemetry-sdk==1.37.*' 'opentelemetry-exporter-otlp==1.37.*'
	touch $@

bench: PROFILE = release
bench: kube-build $(TARGET)/gcm/ready
	@$(IN_LAB) unshare --net --pid --fork --mount-proc $(LAB_BUILT)/gpuvet-lab bench $(TARGET)/gcm/bin/health_checks $(PARTS)

# Needs neither Slurm nor root. Copy target/gpu-check to a machine with a GPU, or run this there.
gpu-check: watcher
	$(BUILD_CARGO) build --release --locked $(addprefix --package ,gpuvet gpuvet-diag gpuvet-gpu-check)
	install -D -t $(TARGET)/gpu-check $(addprefix $(BUILT)/,gpuvet gpuvet-load gpuvet-nvml gpuvet-sampler gpu-check)
	@if [ $(ARCH) = $(HOST_ARCH) ] && command -v nvidia-smi >/dev/null; then cd $(TARGET)/gpu-check && ./gpu-check; \
	else echo "No GPU here. Copy $(TARGET)/gpu-check to a machine that has one, and run ./gpu-check in it."; fi

# Only after a change to kernels.cu. It needs clang; ptxas comes from NVIDIA's package on PyPI.
CLANG ?= clang
PTXAS := $(TARGET)/ptxas/nvidia/cuda_nvcc/bin/ptxas
$(PTXAS):
	python3 -m pip install --quiet --target $(TARGET)/ptxas nvidia-cuda-nvcc-cu12==12.9.86

kernels: $(PTXAS)
	diag/kernels/build.sh $(CLANG) $(PTXAS)
