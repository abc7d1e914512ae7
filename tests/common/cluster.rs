//! A real NATS server with TLS and a login, and workers that each have a network and a home.
//!
//! The test's own thread gets a new network too, so every test can use the same addresses.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::{io, thread};

use rustix::process::Signal;

use super::support::{Running, World, eventually};

/// The address that workers reach the test's own network by.
pub const HOST: &str = "10.9.0.1";
pub const URL: &str = "tls://10.9.0.1:4222";
pub const PASSWORD: &str = "dummy-password";

/// Gives this thread, and all that it starts from now on, a network with only loopback.
pub fn enter_new_network() {
    // SAFETY: it takes no pointer, and changes only the calling thread.
    let done = unsafe { libc::unshare(libc::CLONE_NEWNET) };
    assert_eq!(done, 0, "cannot make a network namespace: run .ci/remote");
    let up = std::process::Command::new("ip").args(["link", "set", "lo", "up"]).status();
    assert!(up.unwrap().success());
}

/// Leads the workers to a model that listens on this `port` of the test's loopback.
pub fn relay(port: u16) {
    let listener = TcpListener::bind((HOST, port)).unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let model = TcpStream::connect(("127.0.0.1", port)).unwrap();
            for (from, to) in [(&client, &model), (&model, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || {
                    io::copy(&mut from, &mut to).ok();
                    to.shutdown(std::net::Shutdown::Write).ok();
                });
            }
        }
    });
}

/// How another program can name `network`.
fn path_of(network: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), network.as_raw_fd())
}

pub struct Cluster {
    pub workers: Vec<Machine>,
    server: Option<Running>,
    /// The part of a user's config that logs in.
    pub login: String,
}

pub struct Machine {
    pub name: String,
    /// It has no repository.
    pub world: World,
    pub args: Vec<String>,
    network: File,
    process: Option<Running>,
}

impl Cluster {
    /// Starts the server, and has `world` use it. The workers are `w1`, `w2`…, and are not started.
    pub fn new(world: &World, workers: usize) -> Self {
        world.sh(&format!(
            "ip address add {HOST}/32 dev lo; cd ..
            key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
            openssl req -x509 $key -subj /CN=ca -keyout ca.key -out ca.pem 2>/dev/null
            openssl req -x509 $key -subj /CN=server -keyout server.key -out server.pem -CA ca.pem \
                -CAkey ca.key -addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE 2>/dev/null"
        ));
        let ca = world.root.join("ca.pem");
        let login =
            format!("[servers.\"{HOST}\"]\nuser = 'u'\npassword = '{PASSWORD}'\nca = {ca:?}\n");
        let machine = |number| Machine::new(world, number, &login);
        let mut cluster =
            Self { workers: (1..=workers).map(machine).collect(), server: None, login };
        cluster.configure(world, "");
        cluster.start_server(world);
        cluster
    }

    /// Sets the config of the user of `world`.
    pub fn configure(&self, world: &World, toml: &str) {
        world.configure(&format!("remote = '{URL}'\n{toml}\n{}", self.login));
    }

    pub fn start_workers(&mut self) {
        self.workers.iter_mut().for_each(Machine::launch);
        self.workers.iter().for_each(Machine::await_ready);
    }

    pub fn start_server(&mut self, world: &World) {
        let mut server = world.command("nats-server");
        server.current_dir(&world.root).args(["-js", "-sd", "server", "-a", HOST, "-m", "8222"]);
        server.args(["--user", "u", "--pass", PASSWORD]);
        server.args(["--tls", "--tlscert", "server.pem", "--tlskey", "server.key"]);
        self.server = Some(Running::start(&mut server, &world.root));
        eventually("the server listens", || TcpStream::connect((HOST, 4222)).is_ok());
    }

    pub fn kill_server(&mut self) {
        self.server.take().unwrap().kill();
    }

    pub fn worker(&mut self, name: &str) -> &mut Machine {
        self.workers.iter_mut().find(|worker| worker.name == name).unwrap()
    }

    /// The streams that the server has on its disk.
    pub fn streams(&self, world: &World) -> Vec<OsString> {
        let found = fs::read_dir(world.root.join("server/jetstream/$G/streams"));
        found.into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
    }
}

impl Machine {
    fn new(parent: &World, number: usize, login: &str) -> Self {
        let make = || {
            enter_new_network();
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        let (network, name) = (thread::spawn(make).join().unwrap(), format!("w{number}"));
        let path = path_of(&network);
        let link = format!(
            "ip link add {name} type veth peer name uplink netns {path}
            ip address add 10.9.{number}.1/24 dev {name}; ip link set {name} up
            nsenter --net={path} sh -ec 'ip address add 10.9.{number}.2/24 dev uplink
                ip link set uplink up; ip route add default via 10.9.{number}.1'"
        );
        parent.sh(&link);
        let mut world = World::empty();
        // It has no identity for git, and shares only the test's signals.
        world.sh("rm ../home/.gitconfig; rmdir ../signals");
        std::os::unix::fs::symlink(parent.root.join("signals"), world.root.join("signals"))
            .unwrap();
        world.set("SIGNALS", parent.root.join("signals"));
        world.set("WORKER", &name);
        world.env.extend(parent.env.iter().filter(|it| it.0 == "DEEPCODE_LEASE_MS").cloned());
        world.configure(login);
        Self { name, world, args: Vec::new(), network, process: None }
    }

    pub fn start(&mut self) {
        self.launch();
        self.await_ready();
    }

    pub fn launch(&mut self) {
        let mut command = self.world.command(env!("CARGO_BIN_EXE_deepcode"));
        command.args(["worker", "--remote", URL, "--name", &self.name]).args(&self.args);
        let network = self.network.as_raw_fd();
        // SAFETY: `setns` is one system call, on a file that outlives the spawn.
        unsafe {
            command.pre_exec(move || match libc::setns(network, libc::CLONE_NEWNET) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            })
        };
        self.process = Some(Running::start(&mut command, &self.world.root));
    }

    fn await_ready(&self) {
        self.await_log("ready");
    }

    pub fn log(&self) -> String {
        self.process.as_ref().map(Running::stderr).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("{} says `{text}`", self.name), || {
            let log = self.log();
            assert!(!log.starts_with("error"), "{log}");
            log.contains(text)
        });
    }

    /// Returns its exit code.
    pub fn end(&mut self, signal: Signal) -> i32 {
        let process = self.process.take().unwrap();
        process.send(signal);
        process.wait().code
    }

    /// Drops or lets through all its packets. `parent` is the test's own world.
    pub fn set_link(&self, parent: &World, is_up: bool) {
        parent.sh(&format!("ip link set {} {}", self.name, if is_up { "up" } else { "down" }));
        // An address that was looked for in vain would fail the next connection too.
        parent.sh(&format!("nsenter --net={} ip neighbour flush all", path_of(&self.network)));
    }

    /// How many bytes it has been sent, and has sent.
    pub fn bytes(&self, parent: &World) -> (u64, u64) {
        let shown = parent.sh(&format!("ip -s -j link show {}", self.name));
        let counts =
            serde_json::from_str::<serde_json::Value>(&shown).unwrap()[0]["stats64"].take();
        ["tx", "rx"].map(|way| counts[way]["bytes"].as_u64().unwrap()).into()
    }

    /// Its copy of the one repository that it has worked on.
    pub fn mirror(&self) -> PathBuf {
        let root = self.world.root.join("home/.local/share/deepcode/workers").join(&self.name);
        fs::read_dir(root).unwrap().next().unwrap().unwrap().path()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if thread::panicking() {
            std::io::Write::write_all(&mut std::io::stderr(), self.log().as_bytes()).ok();
        }
    }
}
