name: Prepare the lab
description: Gives an Ubuntu runner what the lab cannot install for itself
runs:
  using: composite
  steps:
    - run: rustup toolchain install 1.95 --profile minimal --component rustfmt,clippy && rustup default 1.95
      shell: bash
    - uses: mamba-org/setup-micromamba@v3
      with:
        init-shell: none
        generate-run-shell: false
    - name: Make room, since a kubelet evicts pods from a nearly full disk
      run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      shell: bash
    - name: Take Debian 13's archive keys from its image, since Ubuntu's copy is older
      run: |
        sudo apt-get update
        sudo apt-get install -y debian-archive-keyring
        docker run --rm debian:13 tar -C /usr/share/keyrings -ch . | sudo tar -C /usr/share/keyrings -x
      shell: bash
    - run: sudo sysctl fs.inotify.max_user_instances=1024
      shell: bash
