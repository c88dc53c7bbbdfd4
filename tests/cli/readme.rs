//! The README's commands, on each cloud, with the built-in template and no right beyond the printed policy.

use crate::harness::*;

fn first_steps(bed: &Bed) {
    bed.ok("spothistory").prints(&["L4"]);
    bed.ok("start smallcluster --yes").prints(&["smallcluster is ready", "The master's home has", "GB free"]);
    bed.shell(&format!(
        "gcluster sshmaster -- 'cat >ranks.c && mpicc ranks.c -o ranks' <'{ROOT}/plugins/mpi/ranks.c'"
    ))
    .exits(0);
    let ranks = || bed.ok("sshmaster -- mpirun ./ranks").stdout;
    assert_eq!(sorted_lines(&ranks()), ["rank 0 of 2 on node001", "rank 1 of 2 on node002"]);

    bed.reboot(&bed.id_of("master"));
    bed.ok("sshmaster -- mv ranks moved");
    bed.ok("sshnode node002 -- test -e moved");
    bed.ok("terminate --yes");
    bed.assert_clean();
}

#[test]
fn the_first_cluster_works_on_ec2() {
    let bed = Bed::new("");
    std::fs::remove_file(bed.path("gcluster.toml")).unwrap();
    bed.enforce(bed.json("iam-policy"));
    first_steps(&bed);
    let is_denied =
        |call: &Value| call["error"] == "UnauthorizedOperation" || call["error"] == "AccessDeniedException";
    assert_eq!(bed.calls("").into_iter().find(is_denied), None);
}

#[test]
fn the_first_cluster_works_on_google_cloud() {
    let example = std::fs::read_to_string(format!("{ROOT}/config.example.toml")).unwrap();
    first_steps(&Bed::on_gcp(&example));
}

#[test]
fn each_clouds_firewall_admits_only_members_and_the_caller() {
    let gcp = "[cluster.lab]\nsize = 2\ngpus = 'L4:1'\n";
    for (make, config) in [(Bed::new as fn(&str) -> Bed, PAIR), (Bed::on_gcp, gcp)] {
        let bed = make(&format!("{config}ports = [{{ port = 8888 }}]"));
        let master = bed.json("start lab")["nodes"][0].take();
        let (id, address) = (master["id"].as_str().unwrap(), master["public_ip"].as_str().unwrap());
        // A closed port that is let through refuses at once, and one that is not stays silent.
        let is_open = |port: u32| {
            bed.shell(&format!("timeout 2 bash -c ': </dev/tcp/{address}/{port}'")).code != Some(124)
        };
        assert_eq!([22, 8888, 6817].map(is_open), [true, true, false]);
        assert_has(&bed.on(id, "bash -c ': </dev/tcp/node001/6817' 2>&1 || true"), &["refused"]);
        bed.serve("/address", "198.51.100.7");
        assert_eq!([22, 8888].map(is_open), [false, false]);
        bed.ok("sshmaster -- true").says(&["now admits 198.51.100.7/32"]);
    }
}

#[test]
fn every_link_in_the_docs_leads_to_a_file_and_a_heading() {
    let root = std::path::Path::new(ROOT);
    let docs = root.join("docs").read_dir().unwrap().map(|it| it.unwrap().path());
    let pages = docs.chain(["README.md", "CONTRIBUTING.md"].map(|name| root.join(name)));
    let anchor = |heading: &str| -> String {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    let mut broken = Vec::new();
    for page in pages.filter(|page| page.extension().unwrap() == "md") {
        let text = std::fs::read_to_string(&page).unwrap();
        for link in text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_part = |text: String| text.lines().any(|it| it.starts_with('#') && anchor(it) == part);
            if !target.exists() || !(part.is_empty() || std::fs::read_to_string(&target).is_ok_and(has_part))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
