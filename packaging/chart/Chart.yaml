apiVersion: v2
name: gpuvet
description: Cordons nodes with bad GPUs, and records each pod's goodput
type: application
version: 0.2.0
appVersion: 0.2.0
# From this release on, a pod's token names its node, which the admission policy goes by.
kubeVersion: ">=1.30.0-0"
keywords: [gpu, nvidia, health, goodput]
