# The default of provision.
# Who changed what, read a Secret or entered a pod. No body is logged, so no secret is.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    resources:
      - {group: "", resources: [events]}
      - {group: events.k8s.io}
      - {group: coordination.k8s.io, resources: [leases]}
      - {group: authentication.k8s.io}
      - {group: authorization.k8s.io}
  - level: None
    users: ["system:apiserver", "system:kube-controller-manager", "system:kube-scheduler"]
  - level: None
    userGroups: ["system:nodes"]
    verbs: [update, patch]
    resources: [{group: "", resources: [nodes/status, pods/status]}]
  - level: Metadata
    resources: [{group: "", resources: [secrets, pods/exec, pods/attach, pods/portforward, nodes/proxy]}]
  - level: Metadata
    verbs: [create, update, patch, delete, deletecollection]
