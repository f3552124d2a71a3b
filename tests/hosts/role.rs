//! Roles that need root: services, packages, other users, a full disk and a killed run.

use std::time::Duration;

use provision::ansible::role::Run;
use provision::base::event::{Event, Mode};
use provision::ssh::{Host, User};
use serde_json::{Value, json};

use crate::lab::{Lab, eventually};
use crate::role_bench::{Bench, Report};

async fn as_root(bench: &Bench, host: &Host, mode: Mode, vars: Value) -> Report {
    bench
        .run(host, mode, vars, |run: &mut Run| {
            run.default_user = User::Root
        })
        .await
}

fn service_role() -> Bench {
    let tasks = r#"
- name: unit
  copy:
    dest: /etc/systemd/system/demo.service
    content: |
      [Service]
      Type=oneshot
      RemainAfterExit=yes
      ExecStart=/bin/sh -c 'printf %%s "$$0" >/run/demo; echo "said $$0"; [ "$$0" != bad ]' {{ word | systemd_quote }}
      [Install]
      WantedBy=multi-user.target
  notify: restart
- {name: pause, shell: "touch /run/paused; while [ -e /run/pause ]; do sleep 0.1; done", when: pause | default(false)}
- meta: flush_handlers
- {name: run, systemd: {name: demo, state: started, enabled: true}}
"#;
    Bench::new(
        tasks,
        "- {name: restart, service: {name: demo, state: restarted}}",
    )
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the lab: run make test"]
async fn a_restart_survives_a_killed_run() {
    let lab = Lab::up("role-service", 1);
    let (host, bench) = (lab.host(1), service_role());
    let odd = "it's \"$HOME\" 100%n \\ ;\nend";
    let plan = as_root(&bench, &host, Mode::Plan, json!({"word": odd})).await;
    lab.sh(1, "test ! -e /var/lib/provision");
    let first = as_root(&bench, &host, Mode::Apply, json!({"word": odd})).await;
    assert_eq!(plan.changes(), first.changes());
    assert_eq!(
        lab.sh(1, "systemctl -q is-enabled demo; cat /run/demo"),
        odd
    );
    let second = as_root(&bench, &host, Mode::Apply, json!({"word": odd})).await;
    assert_eq!((second.changes(), second.round_trips), (vec![], 1));

    lab.sh(1, "touch /run/pause");
    let doomed = lab.host(1);
    let killed = tokio::spawn(async move {
        as_root(
            &service_role(),
            &doomed,
            Mode::Apply,
            json!({"word": "two", "pause": true}),
        )
        .await
    });
    eventually("the pause", Duration::from_secs(60), || {
        lab.try_sh(1, "test -e /run/paused")
    });
    killed.abort();
    assert!(killed.await.is_err());
    assert_eq!(lab.sh(1, "rm /run/pause; cat /run/demo"), odd);
    for mode in [Mode::Plan, Mode::Apply] {
        let next = as_root(&bench, &host, mode, json!({"word": "two"})).await;
        assert_eq!(next.tasks(), "unit:ok pause:skipped restart:changed run:ok");
    }
    assert_eq!(
        lab.sh(1, "cat /run/demo; ls /var/lib/provision/owed/r"),
        "two"
    );

    let failure = as_root(&bench, &host, Mode::Apply, json!({"word": "bad"}))
        .await
        .end
        .unwrap_err();
    assert!(failure.output.contains("said bad"), "{failure:?}");

    // systemd holds the old text of the unit, and only `enable` reloads it.
    lab.sh(
        1,
        "systemctl -q disable demo; sed -i 's/ bad$/ fresh/' /etc/systemd/system/demo.service",
    );
    let both = "- systemd: {name: demo, state: restarted, enabled: true}";
    let report = as_root(&Bench::new(both, ""), &host, Mode::Apply, json!({})).await;
    assert_eq!(report.changes().len(), 2);
    assert_eq!(lab.sh(1, "cat /run/demo"), "fresh");

    let cut_short = Bench::new(
        "- {lineinfile: {path: /etc/systemd/system/demo.service, line: '# new'}, notify: reload}
- {fail: {}, when: fails}",
        "- {name: reload, systemd: {name: dbus, daemon_reload: true}}",
    );
    for (fails, is_stale) in [(true, "yes"), (false, "no")] {
        let report = as_root(&cut_short, &host, Mode::Apply, json!({"fails": fails})).await;
        assert_eq!(report.end.is_err(), fails);
        let asked = "systemctl show --value -p NeedDaemonReload demo";
        assert_eq!(lab.sh(1, asked), is_stale);
    }

    let off = Bench::new(
        "- systemd: {name: systemd-timedated, masked: '{{ on }}', state: stopped}",
        "",
    );
    for (on, changes) in [(true, 1), (true, 0), (false, 1), (false, 0)] {
        let report = as_root(&off, &host, Mode::Apply, json!({"on": on})).await;
        assert_eq!(report.changes().len(), changes);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the lab: run make test"]
async fn packages_wait_for_the_lock_and_name_its_holder() {
    let lab = Lab::up("role-package", 1);
    let host = lab.host(1);
    // `slow` holds dpkg's lock for as long as its installation is kept waiting.
    lab.sh(1, r#"mkdir -p /srv/repo; cd /srv/repo
        for p in slow demo listed; do
          mkdir -p /tmp/$p/DEBIAN
          printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: test\n' $p >/tmp/$p/DEBIAN/control
        done
        printf '#!/bin/sh\ntouch /run/held; while [ -e /run/held ]; do sleep 0.1; done\n' >/tmp/slow/DEBIAN/postinst
        chmod +x /tmp/slow/DEBIAN/postinst
        for p in slow demo listed; do dpkg-deb -b /tmp/$p $p.deb; done
        { cat /tmp/listed/DEBIAN/control; echo "Filename: ./listed.deb"; echo "Size: $(stat -c %s listed.deb)"
          echo "SHA256: $(sha256sum <listed.deb | cut -c1-64)"; } >Packages
        rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] file:/srv/repo ./' >/etc/apt/sources.list
        systemd-run -q -u slow -E PATH=/usr/sbin:/usr/bin:/sbin:/bin dpkg -i /srv/repo/slow.deb"#);
    eventually("the lock", Duration::from_secs(60), || {
        lab.try_sh(1, "test -e /run/held")
    });
    let holder = lab.sh(1, "systemctl show -P MainPID slow");
    let tasks = "- apt: {deb: /srv/repo/demo.deb, lock_timeout: '{{ wait }}'}\n- package: {name: [listed, dpkg]}";
    let bench = Bench::new(tasks, "");
    let report = as_root(&bench, &host, Mode::Apply, json!({"wait": 2})).await;
    let failure = report.end.unwrap_err();
    assert!(failure.message.contains(&holder), "{failure:?}");
    let is_waiting =
        |event: &Event| matches!(event, Event::Progress { text, .. } if text.contains(&holder));
    assert!(report.events.iter().any(is_waiting));

    let release = async { lab.sh(1, "rm /run/held") };
    let (report, _) = tokio::join!(
        as_root(&bench, &host, Mode::Apply, json!({"wait": 60})),
        release
    );
    assert_eq!(report.changes(), ["install demo=1", "install listed"]);
    let again = as_root(&bench, &host, Mode::Apply, json!({"wait": 60})).await;
    assert_eq!((again.changes(), again.round_trips), (vec![], 1));

    let rest = "- apt: name=listed state=latest\n- apt: {name: [demo, never-there], state: absent}\n- apt: name=never-there";
    let mut report = as_root(&Bench::new(rest, ""), &host, Mode::Apply, json!({})).await;
    let failure = std::mem::replace(&mut report.end, Ok(Default::default())).unwrap_err();
    assert_eq!(report.changes(), ["remove demo"]);
    assert!(
        failure
            .output
            .contains("Unable to locate package never-there"),
        "{failure:?}"
    );
}

#[tokio::test]
#[ignore = "needs the lab: run make test"]
async fn files_belong_to_the_right_user_and_survive_a_full_disk() {
    let lab = Lab::up("role-files", 1);
    let host = lab.host(1);
    let tasks = r#"
- {copy: {dest: ~/mine, content: x}, notify: note}
- {copy: {dest: /tmp/theirs, content: x}, become: true, become_user: nobody}
- become: true
  block:
    - copy: {dest: /srv/kept, content: new}
    - copy: {dest: /srv/given, src: /srv/kept, remote_src: true, owner: ops, group: 0, mode: "u=rw,g+s,o="}
    - file: {path: /srv/a/b, state: directory, owner: ops}
    - sysctl: {name: net.ipv4.ip_default_ttl, value: 65, sysctl_file: /etc/sysctl.d/9-test.conf}
"#;
    let bench = Bench::new(tasks, "- {name: note, command: 'true'}");
    lab.sh(
        1,
        "echo old >/srv/kept; chown nobody /srv/kept; chmod 4750 /srv/kept",
    );
    assert_eq!(
        bench
            .run(&host, Mode::Apply, json!({}), |_| ())
            .await
            .changes()
            .len(),
        8
    );
    assert_eq!(
        bench
            .run(&host, Mode::Apply, json!({}), |_| ())
            .await
            .changes(),
        [""; 0]
    );
    assert_eq!(
        lab.sh(1, "stat --printf '%U %a, ' ~ops/mine /tmp/theirs /srv/kept /srv/given /srv/a ~ops/.local/state/provision/owed/r
            cat /proc/sys/net/ipv4/ip_default_ttl /etc/sysctl.d/9-test.conf"),
        "ops 644, nobody 644, nobody 4750, ops 2640, ops 755, ops 700, 65\nnet.ipv4.ip_default_ttl=65"
    );

    let closed = Bench::new("- file: {path: /root/secret, state: absent}", "");
    let failure = closed
        .run(&host, Mode::Apply, json!({}), |_| ())
        .await
        .end
        .unwrap_err();
    assert!(failure.message.contains("Permission denied"), "{failure:?}");

    lab.sh(1, "mount -t tmpfs -o size=64k small /opt; echo old >/opt/f");
    let big = Bench::new("- copy: {dest: /opt/f, content: \"{{ 'x' * size }}\"}", "");
    for size in [200_000, 2_000_000] {
        let failure = as_root(&big, &host, Mode::Apply, json!({"size": size}))
            .await
            .end
            .unwrap_err();
        assert!(failure.output.contains("No space left"), "{failure:?}");
        assert_eq!(lab.sh(1, "ls -A /opt; cat /opt/f"), "f\nold");
    }
}

#[tokio::test]
#[ignore = "needs the lab: run make test"]
async fn a_replaced_file_keeps_what_only_root_can_set_and_paths_follow_become() {
    let tasks = r#"
- copy: {dest: $HOME/login, content: x}
- become: true
  block:
    - copy: {dest: $HOME/as-$SUDO_USER, content: x}
    - copy: {dest: /srv/same, content: new, owner: nobody}
    - copy: {dest: /srv/mode, content: new, owner: nobody, mode: "0700"}
    - copy: {dest: /srv/given, content: new, owner: ops}
    - file: {path: /srv/untouched, owner: nobody, mode: "0700"}
"#;
    let lab = Lab::up("role-metadata", 1);
    lab.sh(
        1,
        "set -e; cd /srv
        for file in given mode same untouched; do
          install -o nobody -m 750 /dev/null $file; setcap cap_net_raw=p $file
        done
        echo 'a /srv - - - - d:u:ops:rwx' | systemd-tmpfiles --create -; touch later",
    );
    let bench = Bench::new(tasks, "");
    let report = bench
        .run(&lab.host(1), Mode::Apply, json!({}), |_| ())
        .await;
    assert_eq!(report.changes().len(), 6);
    let capable = lab.sh(1, "cd /srv; getcap * | cut -d' ' -f1");
    assert_eq!(capable, "mode\nsame\nuntouched");
    // Debian 13's `cp` does not take away an ACL that came from the folder.
    assert_eq!(lab.sh(1, "ls -l /srv | sed -n 's/^.*+.* //p'"), "later");
    lab.sh(1, "rm /srv/later");
    assert_eq!(
        lab.sh(1, "stat --printf '%U %a,' ~ops/login /root/as-ops /srv/*"),
        "ops 644,root 644,ops 750,nobody 700,nobody 750,nobody 700,"
    );
}
