# The API server notes each call of an agent, and no other.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    users: ["system:serviceaccount:gpuvet:gpuvet"]
