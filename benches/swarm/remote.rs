//! What workers cost. They and the server, which must be installed, run on this machine.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Goal::AtMost;
use crate::project::{DEEPCODE, Project};
use crate::{Figure, median, timed};

struct Cluster {
    url: String,
    processes: Vec<Child>,
}

impl Cluster {
    fn start(project: &Project, workers: usize, jobs: usize) -> Self {
        let root = project.root.path();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let spawn = |program, args: String| {
            let mut command = project.command(program, root);
            command.args(args.split(' ')).stderr(Stdio::null()).spawn().expect(program)
        };
        let server =
            spawn("nats-server", format!("-js -sd nats -a 127.0.0.1 -p {}", address.port()));
        let mut cluster = Self { url: address.to_string(), processes: vec![server] };
        while TcpStream::connect(address).is_err() {
            sleep(Duration::from_millis(10));
        }
        for number in 0..workers {
            let args = format!("worker --remote {address} --name w{number} --jobs {jobs}");
            cluster.processes.push(spawn(DEEPCODE, args));
        }
        let listed = || project.deepcode(&["workers", "--remote", &cluster.url]);
        while listed().matches(&format!("0 of {jobs} ")).count() < workers {
            sleep(Duration::from_millis(100));
        }
        cluster
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for process in self.processes.iter_mut().rev() {
            process.kill().and_then(|()| process.wait()).ok();
        }
    }
}

fn edit(number: usize, first: &str) -> Value {
    let command = format!("{first}echo edit >>{}", Project::path(number));
    json!({"name": format!("t{number}"), "command": command})
}

/// Processor seconds of the children that have been waited for, which leaves the workers out.
fn children_time() -> f64 {
    // SAFETY: it fills in a plain struct, for which zeroes are valid.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6)
        .sum()
}

pub fn sleeping_tasks() -> Vec<Figure> {
    let project = Project::with_files(200);
    let config = project.root.path().join("config/deepcode");
    fs::create_dir_all(&config).unwrap();
    fs::write(config.join("config.toml"), "max_agents = 40").unwrap();
    let cluster = Cluster::start(&project, 4, 10);
    let measure = |seconds: u32| {
        let tasks: Vec<_> = (0..200).map(|it| edit(it, &format!("sleep {seconds}; "))).collect();
        let (plan, before) = (json!({"remote": cluster.url, "tasks": tasks}), children_time());
        let took = timed(|| drop(project.swarm(&plan, 200))).as_secs_f64();
        let each = (children_time() - before) * 1000.0 / 200.0;
        Figure {
            work: format!("200 tasks that sleep {seconds} s, on 40 places over four workers"),
            value: took / f64::from(5 * seconds),
            unit: "× the ideal",
            goal: AtMost(1.2),
            basis: format!("{took:.1} s; the coordinator used {each:.0} processor-ms a task"),
        }
    };
    vec![measure(5)]
}

pub fn warm_attempt() -> Vec<Figure> {
    let project = Project::with_files(50_000);
    let cluster = Cluster::start(&project, 1, 5);
    let [mut local, mut remote] = [(); 2].map(|()| Vec::new());
    for round in 0..13 {
        let tasks = [edit(round, "")];
        let plans = [json!({"tasks": tasks}), json!({"remote": cluster.url, "tasks": tasks})];
        for (plan, times) in plans.iter().zip([&mut local, &mut remote]) {
            project.sh("sync; sleep 1");
            times.push(timed(|| drop(project.swarm(plan, 1))));
        }
    }
    // The first two rounds fill the slots, and let git come to trust their indexes.
    let first = remote[0].as_secs_f64();
    let [local, remote] = [local, remote].map(|mut times| median(times.split_off(2)));
    vec![Figure {
        work: "A warm run of one task on a worker against one here, 50,000 files".into(),
        value: ((remote - local) * 1000.0).round(),
        unit: " ms more",
        goal: AtMost(300.0),
        basis: format!(
            "{remote:.2} s against {local:.2} s, median of 11; {first:.1} s the first time"
        ),
    }]
}
