//! A user of a fake AWS account. `tests/bed/control.py` has the verbs.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use super::{ROOT, User, Value, cached, column, eventually, json};

pub struct Bed {
    user: User,
    process: RefCell<(Child, BufReader<ChildStdout>)>,
}

impl Bed {
    /// The bed's web server, as both the user and the nodes see it.
    pub const SERVER: &str = "http://192.0.2.1:4566";

    pub fn new(config: &str) -> Self {
        Self::start(config, &[])
    }

    /// A user of Google Cloud, with no AWS credentials. Each template gets `provider = "gcp"`.
    pub fn on_gcp(templates: &str) -> Self {
        let mut bed = Self::new("");
        bed.gcp_config(templates);
        bed.user
            .variables
            .retain(|name, _| !["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].contains(&name.as_str()));
        let login = json!({
            "type": "authorized_user", "client_id": "bed", "client_secret": "not-a-real-secret",
            "refresh_token": "valid", "token_uri": "http://127.0.0.1:4566/token",
        });
        bed.write("google.json", login.to_string());
        let path = bed.path("google.json");
        bed.set("GOOGLE_APPLICATION_CREDENTIALS", path.to_str().unwrap());
        bed.set("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", "http://127.0.0.1:4566/compute/v1/");
        for service in ["CLOUDBILLING", "IAM", "CLOUDRESOURCEMANAGER", "STORAGE"] {
            bed.set(&format!("CLOUDSDK_API_ENDPOINT_OVERRIDES_{service}"), "http://127.0.0.1:4566/");
        }
        // As on EC2, every test runs under gcluster's own roles.
        let volume = "volumes = ['data']\n[volume.data]\nsize = '10GB'\nmount = '/data'";
        let widest = "[cluster.any]\nprovider = 'gcp'\nregion = 'us-central1'\nsize = 2\ngpus = 'L4'\nheal = true\nbuckets = ['gs://any']";
        bed.write("widest.toml", format!("{widest}\n{volume}"));
        let role = |flags| bed.json(&format!("iam-policy any --config widest.toml {flags}"));
        bed.ask("grant", json!({ "roles": (["", "--images"].map(role)) }));
        bed
    }

    /// The HTTP status of a request that a node of Google's makes under its own service account.
    pub fn status_under_account(&self, id: &str, method: &str, path: &str) -> String {
        let script = format!(
            r#"token=$(curl -sH 'Metadata-Flavor: Google' {0}/computeMetadata/v1/instance/service-accounts/default/token | cut -d'"' -f4)
            curl -so /dev/null -w '%{{http_code}}' -X {method} -H "Authorization: Bearer $token" "{0}{path}""#,
            Self::SERVER
        );
        self.on(id, &script)
    }

    pub fn gcp_config(&self, templates: &str) {
        let line = |line: &str| match line.trim().strip_prefix("[cluster.") {
            Some(_) => format!("{line}\nprovider = 'gcp'\n"),
            None => format!("{line}\n"),
        };
        let templates: String = templates.lines().map(line).collect();
        self.config(&format!("{templates}[gcp]\nproject = 'research'\nregion = 'us-central1'\n"));
    }

    /// Kills the command once its write number `index` has taken effect, before it hears so.
    /// Returns false if the command made no such write, and so ran to its end.
    pub fn kill_after_write(&self, line: &str, index: u32) -> bool {
        self.kill_after(line, "write", index)
    }

    /// The same, counting only calls of `action`.
    pub fn kill_after(&self, line: &str, action: &str, index: u32) -> bool {
        self.fault("hold", json!({ "action": action, "skip": index, "after": true }));
        let mut command = self.spawn(line);
        eventually("it is held or done", || self.is_holding() || command.has_ended());
        let was_held = self.is_holding();
        if was_held {
            command.signal(rustix::process::Signal::KILL);
        }
        let run = command.wait();
        self.release();
        self.clear_faults();
        if !was_held {
            run.exits(0);
        }
        was_held
    }

    /// Holds back each reply until the command can go no further, and returns the calls that it made in each
    /// such round. It is killed once it has called `last`.
    pub fn rounds(&self, line: &str, last: &str) -> Vec<Vec<String>> {
        self.fault("hold", json!({ "count": 1_000_000, "after": true }));
        let (mut seen, mut rounds) = (self.calls("").len(), Vec::<Vec<String>>::new());
        let mut command = self.spawn(line);
        while !rounds.last().is_some_and(|round| round.iter().any(|action| action == last)) {
            let mut still = 0;
            eventually("it waits for replies, or is done", || {
                let waits = self.is_holding() && self.ask("working", json!({})) == 0 && command.is_asleep();
                still = if waits { still + 1 } else { 0 };
                still == 5 || command.has_ended()
            });
            if command.has_ended() {
                command.wait().exits(0);
                break;
            }
            let calls = self.calls("");
            rounds
                .push(calls[seen..].iter().map(|call| call["action"].as_str().unwrap().to_owned()).collect());
            seen = calls.len();
            self.release();
        }
        self.clear_faults();
        self.release();
        rounds
    }

    /// Takes a spot node away, and returns the id that it had.
    pub fn reclaim(&self, node: &str) -> String {
        let id = self.id_of(node);
        self.ask("reclaim", json!({ "id": id }));
        id
    }

    /// Runs a script outside any node, with the volume's block device as `$1`.
    #[track_caller]
    pub fn on_disk(&self, volume: &str, script: &str) -> String {
        self.ask("disk", json!({ "id": volume, "script": script })).as_str().unwrap().to_owned()
    }

    pub fn with_vms(config: &str) -> Self {
        cached("vm/disk.raw");
        Self::start(config, &["--vms"])
    }

    fn start(config: &str, flags: &[&str]) -> Self {
        let mut command = Command::new(cached("venv/bin/python"));
        command
            .arg("-B")
            .arg(format!("{ROOT}/tests/bed/main.py"))
            .arg(cached("rootfs").join(".."))
            .args(flags);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("HOME", "/nonexistent");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut user = User::new();
        user.network = Some(child.id());
        user.config(config);
        user.set("AWS_ENDPOINT_URL", "http://127.0.0.1:4566");
        user.set("GCLUSTER_ADDRESS_URL", "http://127.0.0.1:4566/address");
        user.set("AWS_ACCESS_KEY_ID", "researcher");
        user.set("AWS_SECRET_ACCESS_KEY", "not-a-real-secret");
        user.set("AWS_REGION", "us-east-1");
        let replies = BufReader::new(child.stdout.take().unwrap());
        let bed = Self { user, process: RefCell::new((child, replies)) };
        // Every test runs under gcluster's own policy, so a call that the policy lacks fails the suite.
        let widest = "[cluster.any]\nsize = 2\ngpus = 'L4'\nefa = true\nsubnet = 'subnet-1'\ninstance_profile = 'trainer'";
        let with_roles = "[cluster.roles]\nsize = 2\ngpus = 'L4'\nheal = true\nvolumes = ['data']\n[volume.data]\nsize = '1GB'\nmount = '/data'";
        bed.write("widest.toml", format!("{widest}\n{with_roles}"));
        let policy = |name| bed.json(&format!("iam-policy {name} --config widest.toml"));
        bed.ask("attach", json!({ "documents": (["any", "roles", "any --images"].map(policy)) }));
        bed
    }

    pub fn enforce(&self, policy: Value) {
        self.ask("attach", json!({ "documents": [policy] }));
    }

    /// Another machine of the same user: it has the login key, and no other file but the config.
    pub fn laptop(&self) -> User {
        let (laptop, key) = (self.elsewhere(), ".local/share/gcluster/id_ed25519");
        if !self.path(key).exists() {
            self.ok("start lab --dry-run");
        }
        laptop.write(key, "");
        std::fs::copy(self.path(key), laptop.path(key)).unwrap();
        laptop
    }

    pub fn state_of(&self, id: &str) -> Value {
        self.instances().into_iter().find(|it| it["id"] == id).unwrap()["state"].take()
    }

    /// Exactly these nodes run, each once, and they have passed their checks together.
    #[track_caller]
    pub fn assert_whole(&self, nodes: &[&str]) {
        let cluster = &self.json("listclusters")[0];
        assert_eq!((&cluster["state"], self.running().len()), (&json!("ready"), nodes.len()), "{cluster}");
        let mut running = cluster["nodes"].as_array().unwrap().clone();
        running.retain(|node| node["state"] == "running");
        assert_eq!(column(&json!(running), "name"), json!(nodes));
    }

    #[track_caller]
    pub fn ask(&self, verb: &str, arguments: Value) -> Value {
        let (child, replies) = &mut *self.process.borrow_mut();
        writeln!(child.stdin.as_mut().unwrap(), "{}", json!([verb, arguments])).unwrap();
        let mut line = String::new();
        replies.read_line(&mut line).unwrap();
        let mut reply: Value = serde_json::from_str(&line).expect("the bed died");
        assert_eq!(reply["error"], Value::Null, "the bed refused {verb}");
        reply["value"].take()
    }

    #[track_caller]
    fn list(&self, verb: &str) -> Vec<Value> {
        serde_json::from_value(self.ask(verb, json!({}))).unwrap()
    }

    #[track_caller]
    pub fn fault(&self, name: &str, mut options: Value) {
        options["name"] = json!(name);
        self.ask("fault", options);
    }

    /// Returns how many calls they hit.
    pub fn clear_faults(&self) -> u64 {
        self.ask("clear", json!({})).as_u64().unwrap()
    }

    pub fn is_holding(&self) -> bool {
        self.ask("held", json!({})) != 0
    }

    pub fn await_hold(&self) {
        eventually("a call is held", || self.is_holding());
    }

    pub fn release(&self) {
        self.ask("release", json!({}));
    }

    /// Returns its address.
    pub fn serve_folder(&self, path: &str, folder: &Path) -> String {
        self.ask("serve", json!({ "path": path, "folder": folder }));
        format!("{}{path}", Self::SERVER)
    }

    /// Runs a script at each boot of the node with this place in the order of launch; 0 is every node.
    pub fn at_boot(&self, node: u32, script: &str) {
        self.fault("boot-script", json!({ "node": node, "script": script }));
    }

    pub fn serve(&self, path: &str, text: &str) {
        self.ask("serve", json!({ "path": path, "text": text }));
    }

    #[track_caller]
    pub fn ec2(&self, action: &str, mut parameters: Value) -> Value {
        parameters["action"] = json!(action);
        self.ask("ec2", parameters)
    }

    /// Posts to a path of the Google project, as someone else in it would.
    #[track_caller]
    pub fn gce(&self, path: &str, body: &Value) {
        let request = format!("requestId=00000000-0000-4000-8000-0000{:08x}", rand::random::<u32>());
        let joint = if path.contains('?') { '&' } else { '?' };
        let url = format!("http://127.0.0.1:4566/compute/v1/projects/research/{path}{joint}{request}");
        let post = "import sys, urllib.request as web; headers = {'Authorization': 'Bearer bed-access-token'}
web.urlopen(web.Request(sys.argv[1], sys.argv[2].encode(), headers))";
        let (python, body) = (cached("venv/bin/python"), body.to_string());
        self.shell(&shlex::try_join([python.to_str().unwrap(), "-c", post, &url, &body]).unwrap()).exits(0);
    }

    /// All of them, for an empty `action`.
    pub fn calls(&self, action: &str) -> Vec<Value> {
        self.list("calls").into_iter().filter(|call| action.is_empty() || call["action"] == action).collect()
    }

    /// The bodies that have been posted to `/hooks/NAME`.
    pub fn posts(&self, name: &str) -> Vec<String> {
        let posts = self.list("posts").into_iter().filter(|post| post["path"] == format!("/hooks/{name}"));
        posts.map(|post| post["body"].as_str().unwrap().to_owned()).collect()
    }

    /// Waits, with no command running, for the event of this kind to be posted to `/hooks/json`.
    #[track_caller]
    pub fn await_event(&self, kind: &str) -> Value {
        let events =
            || self.posts("json").into_iter().map(|body| serde_json::from_str::<Value>(&body).unwrap());
        eventually(kind, || events().any(|event| event["event"] == kind));
        events().find(|event| event["event"] == kind).unwrap()
    }

    /// Until the master is stopped, and every worker terminated.
    #[track_caller]
    pub fn await_stopped(&self) {
        let is_off = |it: &Value| {
            it["state"] == if it["tags"]["gcluster-first-node"] == "0" { "stopped" } else { "terminated" }
        };
        eventually("the cluster has stopped", || self.instances().iter().all(is_off));
    }

    /// Each launch request as "market type zone", with the error if there was one.
    pub fn launches(&self) -> Vec<String> {
        let subnets = self.ec2("describe_subnets", json!({}));
        let describe = |call: &Value| {
            let request = &call["request"];
            let in_use = |subnet: &&Value| subnet["SubnetId"] == request["NetworkInterface.1.SubnetId"];
            let zone =
                subnets["Subnets"].as_array().unwrap().iter().find(in_use).map(|it| &it["AvailabilityZone"]);
            let market = request["InstanceMarketOptions.MarketType"].as_str().or(Some("on-demand"));
            let words = [
                market,
                request["InstanceType"].as_str(),
                zone.and_then(Value::as_str),
                call["error"].as_str(),
            ];
            words.into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        self.calls("RunInstances").iter().map(describe).collect()
    }

    /// In launch order, ended ones included.
    pub fn instances(&self) -> Vec<Value> {
        self.list("instances")
    }

    pub fn running(&self) -> Vec<Value> {
        self.instances()
            .into_iter()
            .filter(|it| it["state"] == "running" || it["state"] == "pending")
            .collect()
    }

    pub fn id_of(&self, node: &str) -> String {
        let listing = self.json("listclusters");
        let found = listing[0]["nodes"].as_array().unwrap().iter().find(|it| it["name"] == node);
        found.unwrap()["id"].as_str().unwrap().to_owned()
    }

    /// Runs a script as root without SSH, and returns what it prints.
    #[track_caller]
    pub fn on(&self, id: &str, script: &str) -> String {
        let result = self.ask("run", json!({ "id": id, "script": script }));
        assert_eq!(result["status"], 0, "{script}\n{}{}", result["stdout"], result["stderr"]);
        result["stdout"].as_str().unwrap().to_owned()
    }

    pub fn reboot(&self, id: &str) {
        let starts = || self.instances().iter().find(|it| it["id"] == id).unwrap()["sshd_starts"].as_u64();
        let before = starts();
        self.ask("run", json!({ "id": id, "script": "systemctl --no-block reboot" }));
        eventually("the node is back", || starts() > before);
        self.ask("run", json!({ "id": id, "script": "systemctl is-system-running --wait" }));
    }

    /// Each rule of the cluster `lab`, as "protocol ports source".
    pub fn open_rules(&self) -> Vec<String> {
        let groups = self.ec2("describe_security_groups", json!({ "GroupNames": ["gcluster-lab"] }));
        let group = &groups["SecurityGroups"][0];
        let mut rules = Vec::new();
        for rule in group["IpPermissions"].as_array().unwrap() {
            for (list, field) in
                [("IpRanges", "CidrIp"), ("Ipv6Ranges", "CidrIpv6"), ("UserIdGroupPairs", "GroupId")]
            {
                for source in column(&rule[list], field).as_array().unwrap() {
                    let source =
                        if *source == group["GroupId"] { "members" } else { source.as_str().unwrap() };
                    let ports = rule["FromPort"].as_i64().filter(|_| rule["IpProtocol"] != "-1");
                    let ports = ports.map_or("all".to_owned(), |first| format!("{first}-{}", rule["ToPort"]));
                    rules.push(format!("{} {ports} {source}", rule["IpProtocol"].as_str().unwrap()));
                }
            }
        }
        rules.sort();
        rules
    }

    pub fn leaks(&self) -> Vec<Value> {
        self.list("leaks")
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.leaks(), Vec::<Value>::new(), "the account is not as it was");
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        let is_read = |action: &str| {
            let verb = action.rsplit('.').next().unwrap().to_lowercase();
            action.starts_with("Get ")
                || ["describe", "get", "list", "aggregatedlist", "capacityhistory", "testiam"]
                    .iter()
                    .any(|it| verb.starts_with(it))
        };
        let calls = self.calls("");
        let writes: Vec<&str> =
            calls.iter().filter_map(|it| it["action"].as_str()).filter(|it| !is_read(it)).collect();
        assert_eq!(writes, Vec::<&str>::new());
    }
}

impl Deref for Bed {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}

impl DerefMut for Bed {
    fn deref_mut(&mut self) -> &mut User {
        &mut self.user
    }
}

impl Drop for Bed {
    fn drop(&mut self) {
        let errors = if std::thread::panicking() { Vec::new() } else { self.list("errors") };
        let child = &mut self.process.get_mut().0;
        drop(child.stdin.take());
        let _ = child.wait();
        assert!(errors.is_empty(), "the bed could not honour: {errors:?}");
    }
}
