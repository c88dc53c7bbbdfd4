//! `doctor --report`.

use crate::harness::*;

const LEAKY: &str = r#"
format = 1
secrets = ["cookie"]
option.api_token = { type = "string" }
phase.configure.script = "run.sh"
"#;

#[test]
fn the_report_has_what_a_failure_needs_and_no_secret() {
    let mut bed = Bed::new(&format!(
        "{PAIR}plugins = ['leaky']\ntags = {{ note = 'tag-text' }}\n[plugin.leaky]\npath = 'leaky'\napi_token = 'option-value'"
    ));
    bed.set("AWS_SESSION_TOKEN", "session-value-123");
    bed.write("leaky/plugin.toml", LEAKY);
    let prints = "echo $GCLUSTER_SECRET_COOKIE $GCLUSTER_OPT_API_TOKEN session-value-123 https://me:url-word@host/?sig=signed
        cat /etc/ssh/gcluster/id/root /etc/ssh/gcluster/known_hosts; echo the last line; test -e /works";
    bed.write("leaky/run.sh", prints);
    bed.fails("start lab --keep-on-failure -d argument-text", 1, &["the last line"]);
    bed.ok("listclusters");

    let report = |line: &str| bed.read(bed.ok(line).stdout.trim());
    let text = report("doctor --report lab");
    let version = format!("gcluster {}", env!("CARGO_PKG_VERSION"));
    let calls = [
        "gcluster listclusters\n",
        "gcluster start\n",
        "ec2:RunInstances 200",
        "sts:GetCallerIdentity 200",
        "error: ",
    ];
    assert_has(
        &text,
        &[&version, "OpenSSH", "\"g6.xlarge\"", "credentials", "Set-up log of node001", "the last line"],
    );
    assert_has(&text, &calls);
    assert_has(&text, &["==== On master", "Debian GNU/Linux 12", "gcluster-guard"]);
    let record: Value =
        serde_json::from_str(&bed.read(".local/state/gcluster/clusters/lab@us-east-1/cluster.json")).unwrap();
    let cookie = record["secrets"]["leaky/cookie"].as_str().unwrap();
    let words = "option-value session-value url-word signed argument-text tag-text not-a-real-secret OPENSSH b3BlbnNzaC AAAAC3";
    for secret in words.split(' ').chain([cookie]) {
        assert!(!text.contains(secret), "{secret} is in:\n{text}");
    }

    // After a rollback there is no cluster, and no record.
    bed.ok("terminate -y");
    bed.fault("error", json!({ "action": "DescribeSubnets", "code": "UnauthorizedOperation" }));
    bed.run("start lab").exits(1);
    let text = report("doctor --report");
    assert_has(
        &text,
        &["ec2:DescribeSubnets 403 UnauthorizedOperation", "may not call", "Set-up log of master"],
    );
    assert!(!text.contains("option-value") && !text.contains("b3BlbnNzaC"));
    bed.fails("doctor --report lap", 2, &["lap is no template", "leave the name out"]);
}

#[test]
fn a_report_is_written_without_credentials_or_a_sound_config() {
    let user = User::new();
    user.config("[cluster.lab]\nsise = 1");
    let path = user.json("doctor --report")["report"].take();
    assert_has(&user.read(path.as_str().unwrap()), &["unknown key `sise`", "no AWS credentials"]);
}

#[test]
fn tracing_is_off_until_asked_for_and_shows_calls_and_steps_but_no_key() {
    let mut bed = Bed::new(PAIR);
    let trace = bed.ok("-vv start lab").says(&["DEBUG", "ec2:RunInstances", "node001", "set-up"]).stderr;
    assert!(!trace.contains("PRIVATE KEY") && !trace.contains("aws_"), "{trace}");
    assert!(!bed.ok("list").stderr.contains("DEBUG"));
    bed.set("GCLUSTER_LOG", "gcluster::adapters::ssh=trace");
    let run = bed.ok("exec -- echo -vv").says(&["TRACE", "user=\"gcluster\""]).prints(&["-vv"]);
    assert!(!run.stderr.contains("ec2:"), "{}", run.stderr);
    bed.set("GCLUSTER_LOG", "loud");
    bed.fails("list", 2, &["GCLUSTER_LOG=loud", "debug"]);
}
