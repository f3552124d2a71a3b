- hosts: all
  become: true
  gather_facts: false
  vars:
    compared: status status_code json content redirected content_type dest size mode checksum_src match_groups port
    also: ["{{ [r_file.msg, r_missing.msg, r_wrong is failed, r_closed is failed] }}"]
    web: http://localhost:8080
  tasks:
    - wait_for: {port: 8080}
    - wait_for: {path: /tmp/web/sums, search_regex: '  (\w+)$'}
      register: r_wait
    - wait_for: {port: 22, search_regex: OpenSSH}
    - {wait_for: {port: 9, timeout: 1}, register: r_closed, ignore_errors: true}
    - get_url: {url: "{{ web }}/data", dest: /srv/t/data, mode: "0600"}
      register: r_file
    - get_url: {url: "{{ web }}/data", dest: /srv/t/folder, checksum: "sha256:{{ web }}/sums"}
      register: r_folder
    - get_url: {url: "{{ web }}/data", dest: /srv/t/wrong, checksum: "md5:00"}
      register: r_wrong
      ignore_errors: true
    - uri: {url: "{{ web }}/moved", return_content: true}
      register: r_moved
    - {uri: {url: "{{ web }}/missing"}, register: r_missing, ignore_errors: true}
    - uri:
        url: https://localhost:8443/echo
        ca_path: /tmp/web/ca.pem
        method: POST
        body: {a: [1, b]}
        body_format: json
        headers: {X-Extra: "1"}
        user: someone
        password: not-a-secret
        status_code: [200, 201]
      register: r_post
    - uri: {url: "https://localhost:8443/sums", validate_certs: "{{ item }}", status_code: [200, -1]}
      loop: [true, false]
      register: r_trust
    - uri: {url: "http://localhost:9/far", return_content: true}
      environment: {http_proxy: "{{ web }}"}
      register: r_proxy
    - unarchive: {src: "{{ web }}/pack.tgz", dest: /srv/t/folder, remote_src: true, extra_opts: [--transform, s/data/unpacked/]}
    - apt: {deb: "{{ web }}/demo.deb"}
    - template: {src: results.j2, dest: /srv/results}
