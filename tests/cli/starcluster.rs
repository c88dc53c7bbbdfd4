//! A StarCluster user's habits: the routine, the listings, and every command and flag.

use crate::harness::*;

/// Each command with its aliases, its arguments, and its flags, where `=` takes a value.
const COMMANDS: &str = "\
start|c|c/cluster-template=x s/cluster-size=2 b/bid=1 u/cluster-user=u S/cluster-shell=zsh m/master-image-id=i n/node-image-id=i \
I/master-instance-type=t i/node-instance-type=t a/availability-zone=a-b N/subnet-id=subnet-1 k/keyname=k K/key-location=k \
U/userdata-script=f d/description=d r/refresh-interval=1 x/no-create o/create-only v/validate-only V/skip-validation l/login-master \
q/disable-queue Q/enable-queue P/dns-prefix p/no-dns-prefix /force-spot-master /no-spot-master /public-ips /no-public-ips
terminate|c d|c/confirm f/force
stop|c d|c/confirm f/force t/terminate-unstoppable
restart reboot|c d|o/reboot-only
sshmaster sm|c ls|u/user=u X/forward-x11 A/forward-agent t/pseudo-tty
sshnode sn|c node001 ls|u/user=u X/forward-x11 A/forward-agent t/pseudo-tty
sshinstance si|i-1 ls|u/user=u X/forward-x11 A/forward-agent
put get|c a b|u/user=u n/node=n
addnode an|c|n/num-nodes=1 a/alias=a i/image-id=i I/instance-type=t z/availability-zone=a-b b/bid=1 x/no-create
removenode rn|c|n/num-nodes=1 a/aliases=a k/keep-instance c/confirm f/force
runplugin rp|mpi c|
loadbalance bal|c|i/interval=1 m/max_nodes=2 n/min_nodes=1 w/job_wait_time=1 a/add_nodes_per_iter=1 k/kill_after=45 \
s/stabilization_time=1 l/lookback_window=1 K/kill-cluster d/dump-stats D/dump-stats-file=f p/plot-stats P/plot-output-dir=d
spothistory shi|t|z/zone=a-b d/days=1 s/start-time=2026-01-01 e/end-time=2026-01-01 p/plot v/vpc c/classic
listclusters lc|c d|s/show-ssh-status
listinstances lsi||t/show-terminated
listspots ls||c/show-closed
listimages li||x/executable-by-me
listzones lz||r/region=us-east-1
listvolumes lv||n/name=n v/volume-id=v s/size=1 S/status=s a/attach-status=s z/zone=a-b i/snapshot-id=s t/tag=t d/show-deleted
listregions lr listkeypairs lk listpublic lp listbuckets lb shell sh||
showbucket sb showconsole sc showimage shimg downloadimage di s3image simg createimage|x|
createkey ck|k|o/output-file=f i/import-key=f
removekey rk removevolume rv|k|c/confirm
createvolume cv|1 us-east-1a|n/name=n b/bid=1 t/tag=k=v m/mkfs-cmd=m k/keypair=k H/host-instance=h i/image-id=i I/instance-type=t \
d/detach-volume s/shutdown-volume-host
resizevolume res|vol-1 2|z/zone=z r/resizefs-cmd=r k/keypair=k H/host-instance=h i/image-id=i I/instance-type=t d/detach-volume \
s/shutdown-volume-host
ebsimage eimg|i-1 name|d/description=d D/snapshot-description=d k/kernel-id=k r/ramdisk-id=r s/root-volume-size=1
removeimage ri|ami-1 ami-2|p/pretend c/confirm k/keep-image-data";

#[test]
#[ignore = "slow: a run for each flag"]
fn every_command_alias_and_flag_works_or_says_what_replaces_it() {
    let user = User::new();
    let is_understood = |line: String| {
        // The parser's own complaints end in a pointer to --help.
        let run = user.run(&line);
        assert!(
            matches!(run.code, Some(0..=2)) && !run.stderr.contains("try '--help'"),
            "{line}\n{}",
            run.stderr
        );
        assert!(!run.stderr.contains("StarCluster's") || run.stderr.contains("hint:"), "{line}");
    };
    for row in COMMANDS.lines() {
        let [names, arguments, flags] = row.split('|').collect::<Vec<_>>()[..] else { panic!("{row}") };
        names.split(' ').for_each(|name| is_understood(format!("{name} {arguments}")));
        let name = names.split(' ').next().unwrap();
        for (short, rest) in flags.split_whitespace().map(|flag| flag.split_once('/').unwrap()) {
            let value = rest.split_once('=').map_or("", |(_, value)| value);
            is_understood(format!("{name} --{rest} {arguments}"));
            if !short.is_empty() {
                is_understood(format!("{name} -{short} {value} {arguments}"));
            }
        }
    }
    user.fails("s3image i-1 name bucket", 2, &["use `gcluster ebsimage`"]);
    user.fails("cv -m mkfs.xfs 1 us-east-1a", 2, &["StarCluster's -m", "becomes ext4"]);
    user.fails("start --nonsense", 2, &["try '--help'"]);
    user.write("other.toml", "[cluster.mine]\nsize = 7\ngpus = 'L4'");
    let shown = user.json("-d -c other.toml -r eu-west-1 show");
    assert_eq!((&shown["size"], &shown["region"]), (&json!(7), &json!(["eu-west-1"])));
    user.ok("help start").prints(&["--cluster-template"]);
}

#[test]
#[ignore = "slow: three clusters"]
fn the_routine_from_starclusters_manual_runs_on_the_example_config() {
    let bed = Bed::new(&std::fs::read_to_string(format!("{ROOT}/config.example.toml")).unwrap());
    bed.ok("createkey cuda -o .ssh/cuda.rsa");
    bed.ok("spothistory g6.xlarge");
    bed.ok("listpublic").prints(&["deep-learning", "ami-0000000000000a001", "ami-0000000000000a002"]);
    bed.ok("start -o -s 1 -b 0.35 -i g6.xlarge -n ami-0000000000000a001 imagehost");
    bed.ok("listclusters --show-ssh-status imagehost").prints(&["spot", " up"]);
    bed.ok("sshmaster imagehost 'sudo apt-get update && sudo apt-get install -y jq'");
    let host = bed.id_of("master");
    let made =
        bed.ok(&format!("ebsimage {host} cuda-image")).prints(&["The home of gcluster is in it"]).stdout;
    let image = made.split([' ', ',']).find(|word| word.starts_with("ami-")).unwrap();
    bed.config(&bed.read("gcluster.toml").replacen("size = 3", &format!("image = '{image}'\nsize = 3"), 1));
    bed.ok("start smallcluster");
    assert_eq!(bed.ok("exec smallcluster -- jq --version").stdout.matches("jq-1").count(), 3);
    assert_eq!(bed.ok("sshmaster -u ubuntu smallcluster whoami").stdout, "ubuntu\n");

    assert_eq!(bed.ok(&format!("sshinstance {host} hostname")).stdout, "master\n");
    bed.on(&host, "printf 'kernel \\033[2Jpanic\\r\\n' >>/var/lib/bed/console.log");
    bed.ok(&format!("showconsole {host}")).prints(&["kernel panic\n"]);
    bed.fails("sc i-00000000", 1, &[]);
    assert_eq!(
        (bed.json("lsi").as_array().unwrap().len(), bed.json("lsi -t").as_array().unwrap().len()),
        (4, 5)
    );
    bed.ok("listinstances").prints(&["imagehost", "node002", image]);
    bed.ok("listspots").prints(&["imagehost", "persistent", "0.35", "one-time"]);
    bed.ok("terminate smallcluster imagehost -c");
    assert_eq!((bed.json("listspots"), bed.json("ls -c").as_array().unwrap().len()), (json!([]), 3));
    bed.ok("removeimage cuda-image -c");
    bed.ok("removekey cuda -c");
    bed.assert_clean();
}

#[test]
fn key_pairs_regions_and_zones() {
    let bed = Bed::new("");
    bed.ok("createkey new").says(&["key = \"new\""]);
    let key = bed.read(".ssh/new.pem");
    assert_eq!(
        bed.shell("stat -c %a .ssh/new.pem; ssh-keygen -yf .ssh/new.pem | cut -c-11").stdout,
        "600\nssh-ed25519\n"
    );
    bed.fails("createkey other -o .ssh/new.pem", 1, &["exists, and was left as it is"]);
    bed.fails("createkey new -o second", 1, &["already has a key pair new"]);
    assert!(bed.read(".ssh/new.pem") == key && !bed.path("second").exists());

    bed.shell("ssh-keygen -qN '' -t rsa -b 2048 -f rsa; ssh-keygen -qN '' -t ecdsa -f ecdsa").exits(0);
    bed.ok("ck old -i rsa");
    bed.fails("ck odd -i ecdsa", 2, &["not an RSA or ed25519 key"]);
    assert!(
        bed.calls("ImportKeyPair")
            .iter()
            .all(|call| call["request"]["PublicKeyMaterial"].as_str().unwrap().starts_with("c3NoL"))
    );
    assert_eq!(column(&bed.json("listkeypairs"), "name"), json!(["new", "old"]));
    bed.fails("removekey nw -y", 1, &["did you mean `new`?"]);
    bed.fails("removekey new", 2, &["--yes"]);
    bed.ok("rk new -c");
    assert!(bed.ok("lk").stdout.lines().count() == 2 && bed.path(".ssh/new.pem").exists());

    assert_eq!(column(&bed.json("listregions"), "region"), json!(["us-east-1", "us-west-2"]));
    bed.ok("listzones -r us-west-2").prints(&["us-west-2a", "available"]);
    bed.ok("-r us-west-2 lz").prints(&["us-west-2a"]);
    bed.fails("listzones --local", 2, &["remove --local"]);
}

#[test]
fn an_imported_template_starts_with_its_scripts_and_rules() {
    let bed = Bed::new("");
    bed.shell("ssh-keygen -qN '' -t rsa -b 2048 -m PEM -f old.rsa; echo 'touch /var/scripted' >boot.sh")
        .exits(0);
    let old = "[key old]\nKEY_LOCATION = ~/old.rsa\n[cluster lab]\nKEYNAME = old\nCLUSTER_SIZE = 1\nNODE_INSTANCE_TYPE = m5.large
NODE_IMAGE_ID = ami-0000000000000a005\nDISABLE_QUEUE = yes\nUSERDATA_SCRIPTS = $HOME/boot.sh\nPERMISSIONS = ping
[permission ping]\nIP_PROTOCOL = icmp\nFROM_PORT = -1\nTO_PORT = -1\nCIDR_IP = 10.0.0.0/8";
    bed.serve("/team.ini", old);
    bed.write("config", "[global]\nINCLUDE = http://127.0.0.1:4566/team.ini");
    bed.config(&bed.ok("import config").stdout);
    bed.ok("start lab");
    assert_eq!(bed.on_master("whoami; ls /var/scripted"), "sgeadmin\n/var/scripted\n");
    assert!(bed.open_rules().contains(&"icmp -1--1 10.0.0.0/8".to_owned()), "{:?}", bed.open_rules());
}
