//! The `ray` plugin, with the real Ray.

use crate::harness::*;

const TASKS: &str = "import ray, socket, os, time, pathlib
@ray.remote(num_gpus=1)
def where(count):
    pathlib.Path('met.' + socket.gethostname()).touch()
    while len(list(pathlib.Path().glob('met.*'))) < count:
        time.sleep(0.2)
    return socket.gethostname() + ':' + os.environ['CUDA_VISIBLE_DEVICES']
print(*sorted(ray.get([where.remote(3) for _ in range(2)])))";

#[test]
#[ignore = "slow: installs Ray"]
fn tasks_get_the_gpus_of_every_worker_and_count_as_work_and_an_idle_ray_does_not() {
    let bed = Bed::new("");
    let index = bed.serve_folder("/index", &cached("index"));
    bed.config(&format!(
        "[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nplugins = 'ray'\n[plugin.python]\nindex_url = '{index}'"
    ));
    bed.ok("start lab --verbose").says(&["a Ray task ran on master", "a Ray task ran on node001"]);
    bed.ok("addnode --verbose").says(&["a Ray task ran on node002"]);
    let worker = bed.id_of("node001");
    let probe = || bed.on(&worker, "/var/lib/gcluster/guard/busy/ray | tail -1");
    eventually("it is idle", || probe() == "idle\n");

    bed.write("tasks.py", TASKS);
    bed.ok("put tasks.py .");
    let tasks = bed.spawn("ssh -- python tasks.py");
    eventually("it is busy", || probe() == "busy\n");
    bed.on_master("until [ -e met.node001 -a -e met.node002 ]; do sleep 0.2; done; touch met.third");
    tasks.wait().exits(0).prints(&["node001:0 node002:0"]);

    bed.ok("limits --idle-timeout 30s");
    bed.await_stopped();
}
