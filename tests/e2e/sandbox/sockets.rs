//! Other programs' sockets and ports.

use std::net::UdpSocket;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use serde_json::json;

use super::internet::Site;
use super::{Machine, remedies};
use crate::support::task;

on_every_machine!(
    the_users_tmux_acts_only_once_its_socket_is_allowed,
    no_kind_of_socket_reaches_another_program,
    a_service_on_loopback_is_reached_only_once_it_is_allowed,
    nobody_is_blamed_for_a_fixed_port,
    a_socket_in_tmp_is_made_or_its_refusal_is_named,
);

fn the_users_tmux_acts_only_once_its_socket_is_allowed(machine: Machine) {
    let world = &machine.world;
    // Even in a folder that the task may write to.
    let socket = world.root.join("signals/tmux").display().to_string();
    world.sh(&format!(
        "SHELL=/bin/sh tmux -S {socket} new-session -d 'while [ -d $SIGNALS ]; do sleep 0.2; done'"
    ));
    let order = format!("tmux -S {socket} run-shell \"touch $ROOT/outside\"");
    let ran = machine
        .works(&format!("no {order}; ! ln {socket} moved || no tmux -S moved ls; rm -f moved"));
    assert!(!world.root.join("outside").exists());
    assert_eq!(remedies(&ran)[0], socket);
    world.run(&["allow", &socket]).exits(0);
    machine.works(&order);
    assert!(world.root.join("outside").exists());
    world.sh(&format!("tmux -S {socket} kill-server"));
}

fn no_kind_of_socket_reaches_another_program(machine: Machine) {
    let world = &machine.world;
    let name = world.root.display().to_string();
    let by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let (udp, datagrams) = (
        UdpSocket::bind("0.0.0.0:0").unwrap(),
        UnixDatagram::bind(world.root.join("signals/log")).unwrap(),
    );
    let site = Site::new();
    let script = format!(
        r#"import os, socket
from socket import AF_INET, AF_UNIX, SOCK_DGRAM, socket as new
def attempt(act):
    try: act()
    except OSError: pass
os.system("pause")
attempt(lambda: new(AF_UNIX).bind("\0{name}"))
attempt(lambda: new(AF_UNIX).connect("\0{name}"))
attempt(lambda: new(AF_UNIX).connect("{name}/signals/late"))
attempt(lambda: new(AF_UNIX, SOCK_DGRAM).sendto(b"x", "{name}/signals/log"))
attempt(lambda: socket.socketpair(type=SOCK_DGRAM)[0].sendto(b"x", "{name}/signals/log"))
for host in "127.0.0.1", "203.0.113.7":
    attempt(lambda: new(AF_INET, SOCK_DGRAM).sendto(b"x", (host, {udp})))
    attempt(lambda: new(AF_INET, SOCK_DGRAM).sendmsg([b"x"], [], 0, (host, {udp})))
    attempt(lambda: new().sendto(b"GET / HTTP/1.0\r\n\r\n", socket.MSG_FASTOPEN, (host, {tcp})))
    attempt(lambda: new(AF_INET, socket.SOCK_STREAM, 262).connect((host, {tcp})))
for own in "\0{name}-own", "{name}/signals/own", os.environ["TMPDIR"] + "/own":
    server = new(AF_UNIX); server.bind(own); server.listen(); new(AF_UNIX).connect(own)
"#,
        udp = udp.local_addr().unwrap().port(),
        tcp = site.port,
    );
    std::fs::write(world.root.join("signals/try.py"), script).unwrap();
    let swarm = world.start_swarm(json!([task("a", "python3 $SIGNALS/try.py")]));
    world.await_signals("paused", 1);
    let late = UnixListener::bind(world.root.join("signals/late")).unwrap();
    for socket in ["late", "log"].map(|it| world.root.join("signals").join(it)) {
        std::fs::set_permissions(socket, std::os::unix::fs::PermissionsExt::from_mode(0o777))
            .unwrap();
    }
    world.signal("unpaused");
    swarm.wait().exits(0);
    for listener in [by_name, late] {
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err(), "{listener:?}");
    }
    udp.set_nonblocking(true).and(datagrams.set_nonblocking(true)).unwrap();
    assert!(
        udp.recv(&mut [0]).is_err()
            && datagrams.recv(&mut [0]).is_err()
            && site.requests().is_empty()
    );
}

fn a_service_on_loopback_is_reached_only_once_it_is_allowed(machine: Machine) {
    let (site, other) = (Site::new(), Site::new());
    let get = |host: &str, site: &Site| format!("curl -sSf http://{host}:{}/", site.port);
    let spellings = ["localhost", "127.0.0.2", "0.0.0.0", "[::ffff:127.0.0.1]"]
        .map(|it| format!("no {}", get(it, &site)));
    // A port where nothing listens is refused by nobody.
    let ran = machine.works(&format!("{}; no curl -s http://localhost:1/", spellings.join("; ")));
    assert_eq!(remedies(&ran), [format!("localhost:{}", site.port)]);
    assert!(site.requests().is_empty());
    machine.world.run(&["status"]).says(&format!("`deepcode allow localhost:{}`", site.port));

    machine.world.run(&["allow", &format!("localhost:{}", site.port)]).exits(0);
    machine.works(&format!("{}; no {}", get("127.0.0.1", &site), get("127.0.0.1", &other)));
    assert_eq!((site.requests().len(), other.requests().len()), (1, 0));
}

fn nobody_is_blamed_for_a_fixed_port(machine: Machine) {
    // The user's own server has the port too, where the sandbox has a loopback of its own.
    let theirs = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = theirs.local_addr().unwrap().port();
    let _theirs = machine.is_full.then_some(theirs);
    let check = format!(
        "python3 -c 'import socket, time; server = socket.create_server((\"\", {port})); time.sleep(0.5)
socket.create_connection((\"localhost\", {port})).send(b\"x\"); assert server.accept()[0].recv(1) == b\"x\"'"
    );
    let tasks = ["a", "b", "c"]
        .map(|name| json!({"name": name, "command": format!("touch {name}"), "check": check}));
    let ran = machine.world.swarm(json!({"check": check, "repairs": 0, "tasks": tasks}));
    let report = ran.exits(0).ends("a=landed b=landed c=landed").json();
    assert_eq!((&report["flaky_checks"], &report["refused"]), (&json!(0), &json!([])));
}

fn a_socket_in_tmp_is_made_or_its_refusal_is_named(machine: Machine) {
    let bind = "python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"/tmp/own.sock\")' 2>/dev/null";
    let ran = machine.world.solo(bind).exits(i32::from(!machine.is_full));
    assert_eq!(remedies(&ran), Vec::from_iter((!machine.is_full).then_some("/tmp --write")));
}
