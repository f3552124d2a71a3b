# The first rule that matches a request decides how much of it is logged.
omitStages: [RequestReceived]
rules:
  # Routine traffic of the cluster's own programs.
  - {level: None, nonResourceURLs: ["/healthz*", /version, "/swagger*"]}
  - {level: None, resources: [{resources: [events]}]}
  - {level: None, users: ["system:kube-proxy"], verbs: [watch], resources: [{resources: [endpoints, services, services/status]}]}
  - {level: None, userGroups: ["system:nodes"], verbs: [get], resources: [{resources: [nodes, nodes/status]}]}
  - {level: None, users: ["system:apiserver"], verbs: [get], resources: [{resources: [namespaces, namespaces/status, namespaces/finalize]}]}
  - {level: None, users: ["system:kube-controller-manager"], verbs: [get, list], resources: [{group: metrics.k8s.io}]}
  # These bodies hold credentials.
  - level: Metadata
    resources:
      - {resources: [secrets, configmaps, serviceaccounts/token]}
      - {group: authentication.k8s.io, resources: [tokenreviews]}
  # Kubernetes' own kinds: reads without their answers, and writes in full.
  - level: Request
    verbs: [get, list, watch]
    resources: &own [
      {group: ""}, {group: apps}, {group: autoscaling}, {group: batch}, {group: policy},
      {group: admissionregistration.k8s.io}, {group: apiextensions.k8s.io}, {group: apiregistration.k8s.io},
      {group: authentication.k8s.io}, {group: authorization.k8s.io}, {group: certificates.k8s.io},
      {group: metrics.k8s.io}, {group: networking.k8s.io}, {group: rbac.authorization.k8s.io}, {group: storage.k8s.io}]
  - {level: RequestResponse, resources: *own}
  - {level: Metadata}
