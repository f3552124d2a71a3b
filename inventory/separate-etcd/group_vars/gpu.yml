node_labels:
  example.org/gpu: "true"
node_taints:
  - example.org/gpu=true:NoSchedule
