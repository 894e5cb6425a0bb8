#!/bin/sh
# Stands in front of kubectl and helm, and gives them the admin's kubeconfig unless they have another.
HOME=/tmp/home-$(id -u) KUBECONFIG=${KUBECONFIG:-/lab/admin.kubeconfig} GOGC=400 exec "/lab/kubernetes/bin/${0##*/}" "$@"
