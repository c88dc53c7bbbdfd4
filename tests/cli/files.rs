//! `put`, `get`, `sync`, `forward` and `ssh-config`, on nodes whose login scripts are noisy.

use rustix::process::Signal;

use crate::harness::*;

const TREE: &str = r#"mkdir -p tree/{empty,'a b',locked}; cd tree
echo 1 >"a b/it's \"so\""; echo 2 >$'two\nlines'; echo 3 >$'latin\xe9'; echo 4 >-rf; echo 5 >'$(touch x)*'; echo 6 >'back\nslash'
head -c 3M /dev/urandom >big; echo '#!/bin/sh' >run; chmod 750 run; echo 7 >locked/file; chmod 555 locked
echo 8 >"$(printf 'long%.0s' {1..50})"; ln -s 'a b' link; ln -s /nowhere dangling; cd .."#;
const DESCRIBE: &str = r#"export LC_ALL=C; find . -printf '%y %m %l %p\0' | sort -z | sha256sum; find . -type f -exec sha256sum {} + | sort"#;

fn noisy() -> Bed {
    let bed = Bed::new(PAIR);
    bed.ok("start lab");
    let noise = "echo 'printf Welcome; printf Hello >&2' | tee /etc/ssh/sshrc ~gcluster/.bashrc ~gcluster-login/.bashrc";
    bed.ok(&format!("exec -u root -- \"{noise}\""));
    bed
}

fn here(bed: &Bed, folder: &str) -> String {
    bed.shell(&format!("cd '{folder}'; {DESCRIBE}")).exits(0).stdout
}

fn there(bed: &Bed, node: &str, script: &str) -> String {
    bed.on(&bed.id_of(node), &format!("set -e; cd ~gcluster; {script}"))
}

#[test]
fn put_and_get_keep_names_modes_and_links_and_never_leave_half_a_file() {
    let bed = noisy();
    bed.shell(TREE).exits(0);
    let tree = here(&bed, "tree");
    assert_eq!(bed.json("put lab tree .")["files"], 10);
    assert_eq!(there(&bed, "master", &format!("cd tree; {DESCRIBE}")), tree);
    assert_eq!(there(&bed, "master", "find tree ! -user gcluster; ls -A | grep gcluster-put || true"), "");
    bed.ok("get tree copy").says(&["Copied 10 files"]);
    assert_eq!(here(&bed, "copy"), tree);

    bed.shell("rm -r tree/locked; gcluster put --node node001 tree/$'latin\\xe9' tree/run 'new dir/'; gcluster put -n 1 tree/run renamed").exits(0);
    bed.shell("gcluster get lab -n node001 'new dir/'$'latin\\xe9' 'ren*' some; cmp {some,tree}/$'latin\\xe9'; cmp some/renamed tree/run").exits(0);
    bed.shell("gcluster get 'tree/back\\nslash' $'tree/two\\nlines' . && cat 'back\\nslash' $'two\\nlines'")
        .exits(0)
        .prints(&["6\n2\n"]);
    bed.shell("echo new >tree/run; gcluster put tree/. tree; gcluster put -u root tree/run /etc/by-root")
        .exits(0);
    assert_eq!(
        there(&bed, "master", "cat tree/run tree/locked/file; stat -c %U /etc/by-root"),
        "new\n7\nroot\n"
    );
    bed.fails("put absent .", 2, &["cannot read absent"]);
    bed.fails("get absent .", 1, &["master has no absent"]);
    bed.fails("put tree/run /etc/", 1, &["Permission denied"]);
    bed.fails("put tree/run . -n node009", 1, &["no node", "node001"]);

    // A stand-in for tar stalls each copy midway.
    let stall = |pipeline: &str| {
        there(
            &bed,
            "master",
            &format!(
                "printf '#!/bin/bash\\n%s\\n' '{pipeline}' >/usr/local/bin/tar; chmod +x /usr/local/bin/tar"
            ),
        );
    };
    bed.write("big", "old");
    there(&bed, "master", "echo old >big");
    stall("{ head -c 1M; touch /tmp/stalled; cat >/dev/null; } | /bin/tar \"$@\"");
    bed.fails("put tree/big big", 1, &["Unexpected EOF"]);
    assert_eq!(there(&bed, "master", "cat big; ls -A | grep gcluster-put || true"), "old\n");
    stall("/bin/tar \"$@\" | head -c 1M; sleep 600");
    let get = bed.spawn("get tree/big big");
    eventually("it has begun", || !bed.shell("find .gcluster-get.* -type f -size +100k").stdout.is_empty());
    get.signal(Signal::INT);
    get.wait().exits(130);
    assert_eq!(bed.shell("cat big; ls -A | grep gcluster-get || true").stdout, "old");

    // Now the node sends what it likes.
    let outside = bed.path("outside");
    bed.shell("mkdir outside inside").exits(0);
    let make = format!(
        "cd /tmp; mkdir it; ln -s '{}' it/door; echo x >x; /bin/tar -cf through.tar it; /bin/tar -rf through.tar --transform s,x,it/door/x, x
        /bin/tar -cPf up.tar --transform s,^x,it/../../../outside/x, it x; /bin/tar -cf link.tar it
        rm it/door; mkdir it/door; cp x it/door; /bin/tar -cf folder.tar it",
        outside.display()
    );
    there(&bed, "master", &make);
    for (archive, code) in [("through", 1), ("up", 0), ("link", 0), ("folder", 1)] {
        stall(&format!("cat /tmp/{archive}.tar"));
        bed.run("get tree inside").exits(code);
        assert_eq!(outside.read_dir().unwrap().count(), 0, "{archive}");
    }
}

/// Stands in for tar on the master. After the first megabyte of the stream it runs `meanwhile`, in the home.
fn interrupt_tar(bed: &Bed, meanwhile: &str) {
    let script = format!(
        r#"set -o pipefail
        pass() {{ dd bs=1M count=1 iflag=fullblock status=none; ({meanwhile}) >&2 </dev/null; cat; }}
        if [[ $1 == --create ]]; then /bin/tar "$@" | pass "$@"; else pass | /bin/tar "$@"; fi"#
    );
    let tar = "/usr/local/bin/tar";
    there(bed, "master", &format!("cat >{tar} <<'END'\n#!/bin/bash\n{script}\nEND\nchmod +x {tar}"));
}

#[test]
fn a_file_that_changes_while_it_is_copied_never_replaces_a_good_one() {
    let bed = Bed::new(&PAIR.replace("size = 2", "size = 1"));
    bed.ok("start lab");
    let save = |name: &str| {
        bed.on_master(&format!("rm -rf out; mkdir out; head -c 3M /dev/urandom >out/{name}; echo 1 >out/log"))
    };
    let rewrite = "echo new | dd conv=notrunc status=none of=\"$(echo out/c*)\"";
    bed.write("r/ck", "good");
    for change in ["truncate -s 0 out/ck", rewrite, "echo more >>out/ck"] {
        save("ck");
        interrupt_tar(&bed, change);
        bed.fails("get out/ck r/", 1, &["changed while", "out/ck", "run this again"]);
        assert_eq!(bed.shell("head -c 9 r/ck; ls -A r").stdout, "goodck\n", "{change}");
    }

    // The rest of a folder arrives, unless tar's warning cannot be matched to a file.
    interrupt_tar(&bed, &format!("{rewrite}; touch out/new"));
    save("$'ck\\n2'");
    bed.fails("get out/. r", 1, &["was not copied"]);
    assert_eq!(bed.shell("ls -A r").stdout, "ck\n");
    save("'ck é: 1'");
    bed.fails("get out/. r", 1, &["left out 1 file", "out/ck é: 1"]);
    assert_eq!(bed.shell("ls -A r | grep -vx new").stdout, "ck\nlog\n");
    save("ck");
    interrupt_tar(&bed, "touch out/new");
    bed.ok("get out/. r");
    assert_eq!(bed.path("r/ck").metadata().unwrap().len(), 3 << 20);

    interrupt_tar(&bed, "touch stalled; while [ -e stalled ]; do sleep 0.1; done");
    for change in ["echo new | dd conv=notrunc of=big", "echo more >>big"] {
        bed.shell("truncate -s 64M big").exits(0);
        let put = bed.spawn("put big out/log");
        await_stall(&bed);
        bed.shell(change).exits(0);
        bed.on_master("rm stalled");
        put.wait().exits(1).says(&["big: it changed while it was read"]);
        assert_eq!(bed.on_master("head -c 9 out/log"), "1\n");
    }
}

#[test]
fn get_removes_what_a_killed_get_left_but_not_what_a_running_one_has() {
    let bed = Bed::new(&PAIR.replace("size = 2", "size = 1"));
    bed.ok("start lab");
    bed.on_master("head -c 3M /dev/urandom >big; echo 1 >small");
    interrupt_tar(&bed, "[[ $* != *big ]] || until [ -e go ]; do sleep 0.1; done");
    let begun = || bed.shell("find r -name it").stdout.lines().count();
    let (killed, running) = (bed.spawn("get big r/"), bed.spawn("get big r/"));
    eventually("both have begun", || begun() == 2);
    killed.signal(Signal::KILL);
    killed.wait();
    bed.ok("get small r/");
    assert_eq!(begun(), 1);
    bed.on_master("touch go");
    running.wait().exits(0);
    assert_eq!(bed.shell("ls -A r; stat -c %s r/big").stdout, "big\nsmall\n3145728\n");
}

#[test]
fn get_keeps_parents_leaves_out_and_fetches_only_changes() {
    let bed = Bed::new(&PAIR.replace("size = 2", "size = 1"));
    bed.ok("start lab");
    bed.on_master("mkdir -p out/{1,2}/ck real; echo 1 | tee out/{1,2}/{m.json,ck/a.pt} real/m.json; ln -s ../real out/3; ln -s m.json out/1/best");
    let get = |line: &str| bed.json(&format!("get {line}"))["files"].clone();
    let files = |folder: &str| {
        bed.shell(&format!("cd {folder}; find . ! -type d -printf '%y:%P\\n' | LC_ALL=C sort | xargs")).stdout
    };
    bed.fails("get 'out/*/m.json' a", 2, &["two of these", "--parents"]);
    assert_eq!(get("--parents 'out/*/m.json' out/1/best /etc/hostname a"), 5);
    assert_eq!(files("a"), "f:etc/hostname f:out/1/best f:out/1/m.json f:out/2/m.json f:out/3/m.json\n");
    assert_eq!(get("out b --exclude ck/ --exclude /out/2"), 1);
    assert_eq!(files("b"), "f:1/m.json l:1/best l:3\n");
    bed.fails("get out b --exclude '[a'", 2, &["in --exclude"]);
    bed.fails("get --parents out/../real b", 2, &["`..`"]);

    assert_eq!(get("out c/"), 4);
    assert_eq!(get("out c/ --update"), 0);
    // Within one second, and to the same size.
    for time in ["1000.1", "1000.6"] {
        bed.on_master(&format!("echo {time} >out/2/m.json; touch -d @{time} out/2/m.json"));
        assert_eq!(
            [get("out c/ --update"), get("out c/ --update"), get("out/2/m.json c/out/2/m.json --update")],
            [1, 0, 0]
        );
        assert_eq!(bed.read("c/out/2/m.json").trim(), time);
    }
    bed.on_master("chmod 0 out/1/m.json");
    bed.fails("get --parents out d", 1, &["m.json", "Permission denied"]);
}

fn await_stall(bed: &Bed) {
    bed.on_master("timeout 60 sh -c 'until [ -e stalled ]; do sleep 0.1; done'");
}

#[test]
fn sync_sends_only_changes_honours_gitignore_and_deletes_only_when_asked() {
    let mut bed = noisy();
    bed.shell(TREE).exits(0);
    assert_eq!(bed.json("sync tree")["sent"], 10);
    assert_eq!(there(&bed, "master", &format!("cd tree; {DESCRIBE}")), here(&bed, "tree"));

    bed.shell(
        "mkdir -p code/{.git,src/build,data,old}; cd code; touch .git/HEAD {a,keep}.log src/{main.py,b.tmp,build/x} data/set c.tmp old/gone
        printf '*.log\\n!keep.log\\n/data\\nout/\\n' >.gitignore; printf 'build/\\n*.tmp\\n' >src/.gitignore",
    )
    .exits(0);
    let listing = || there(&bed, "master", "cd 'my code'; find . -type f | cut -c3- | LC_ALL=C sort | xargs");
    bed.ok("sync lab code 'my code'").says(&["Sent 6 changed files to ~/my code on master"]);
    assert_eq!(listing(), ".gitignore c.tmp keep.log old/gone src/.gitignore src/main.py\n");
    there(
        &bed,
        "master",
        "cd 'my code'; runuser -u gcluster -- sh -c 'mkdir out; touch out/weights old/run.log stray'",
    );
    bed.shell("rm -r code/old; echo edit >code/src/main.py").exits(0);
    assert_eq!(bed.json("sync code 'my code'")["sent"], 1);
    assert_has(&listing(), &["old/gone", "stray"]);
    assert_eq!(bed.json("sync code 'my code' --delete")["sent"], 0);
    assert_eq!(listing(), ".gitignore c.tmp keep.log old/run.log out/weights src/.gitignore src/main.py\n");

    bed.fails("sync code '~' --delete", 1, &["would empty the home folder"]);
    bed.fails("sync absent", 2, &["absent is not a folder"]);
    bed.add_program("rsync", "echo broken >&2; exit 12");
    bed.fails("sync code", 1, &["rsync failed", "broken"]);
}

#[test]
#[ignore = "slow: many logins"]
fn ports_are_forwarded_and_plain_ssh_reaches_every_node_even_a_new_one() {
    let publish = "source $GCLUSTER_LIB; gcluster_publish board node001 7000 /?token=abc";
    let bed = Bed::new(&format!("{PAIR}plugins = ['board']\n[plugin.board]\nrun = '{publish}'"));
    bed.ok("start lab");
    for node in ["master", "node001"] {
        bed.on(&bed.id_of(node), "systemd-run python3 -m http.server 7000 --bind 127.0.0.1 --directory /etc");
    }
    let fetch = |address: &str| bed.shell(&format!("curl -s --noproxy '*' {address}/hostname")).stdout;
    let mut forward = bed.spawn("forward lab 7000 17001:7001 board");
    forward.await_stdout("/?token=abc");
    eventually("it serves", || fetch("127.0.0.1:7000") == "master\n");
    assert_eq!(fetch("127.0.0.1:17001"), "");
    forward.await_stderr("nothing answers on port 7001 of master");
    bed.fails("forward 7000", 1, &["cannot listen on port 7000", "LOCAL:PORT"]);
    bed.fails("forward bord", 2, &["did you mean `board`?"]);
    bed.fails("forward 70000", 2, &["not a port"]);
    let mut second = bed.spawn("forward 17000:board");
    second.await_stdout("http://127.0.0.1:17000/?token=abc");
    eventually("it serves", || fetch("127.0.0.1:17000") == "node001\n");
    forward.signal(Signal::INT);
    forward.wait().exits(130);

    let own = "Host *\n    User nobody\n    StrictHostKeyChecking no\n";
    bed.write("dotfiles/config", own);
    bed.shell("mkdir .ssh; ln -s ../dotfiles/config .ssh/config").exits(0);
    bed.ok("ssh-config").prints(&["lab, lab-node001"]);
    bed.ok("ssh-config lab");
    assert_eq!(bed.read("dotfiles/config").split_once("\n\n").unwrap().1, own);
    let ssh =
        |host: &str| bed.shell(&format!("ssh -F .ssh/config -o BatchMode=yes {host} 'echo $USER@$HOSTNAME'"));
    assert_eq!(
        ssh("lab").exits(0).stdout + &ssh("lab-node001").exits(0).stdout,
        "gcluster@master\ngcluster@node001\n"
    );
    bed.laptop().ok("addnode");
    ssh("lab-node002").exits(0).prints(&["gcluster@node002"]);

    bed.ok("stop -y");
    bed.ok("start lab");
    ssh("lab-node002").exits(0);
    bed.on(&bed.id_of("node001"), "cd /etc/ssh; rm ssh_host_ed25519_key*; ssh-keygen -qN '' -t ed25519 -f ssh_host_ed25519_key; systemctl restart ssh");
    ssh("lab-node001").exits(255).says(&["Host key verification failed"]);
    bed.ok("terminate -y");
    assert!(!bed.read(".ssh/gcluster.conf").contains("Host"));
}
