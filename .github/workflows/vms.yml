name: Virtual machines

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  # A runner without KVM fails, and does not skip the lifecycle.
  LAB_ACCELERATOR: kvm
  LAB_KEEP: 1

jobs:
  lifecycle:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        network: [bridge, flannel, calico, cilium, antrea]
    env:
      LAB_ARTIFACTS: upstream
      LAB_NETWORK: ${{ matrix.network }}
      LAB_ROUTE_OUT: 1
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/lab
      - run: sudo apt-get install -y nftables slirp4netns
      - run: make e2e-vm VM_TESTS=lifecycle::a_cluster_is_installed
      - name: Collect the hosts' journals
        if: failure()
        run: |
          mkdir logs
          for i in 1 2; do
            sudo LAB_NAME=lifecycle tests/lab/hosts exec "$i" journalctl --no-pager | tee "logs/node$i.log" >/dev/null
          done
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: logs-${{ matrix.network }}
          path: logs

  # Swap, IPVS, reboots and power cuts, from the lab's own bundle.
  kernel:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      LAB_VM_MEMORY: 2560M
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/lab
      - run: make e2e-vm
