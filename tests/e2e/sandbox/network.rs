//! Which hosts a task reaches.

use serde_json::json;

use super::internet::{Site, was_looked_up};
use super::{Machine, remedies};
use crate::support::task;

on_every_machine!(
    only_listed_hosts_are_reached_and_only_where_they_should_lead,
    open_and_off_are_what_they_say,
    what_a_task_leaves_in_a_cache_teaches_no_host,
    the_base_teaches_public_hosts_and_a_task_teaches_none,
    the_users_registries_and_those_of_lock_files_are_reached,
    the_users_own_proxy_is_used_for_what_is_allowed,
    an_allowed_address_serves_no_other_site,
);

/// Two commands that fetch from `host`: one heeds proxy variables, and one knows of none.
fn fetches(host: &str, site: &Site) -> [String; 2] {
    let port = site.port;
    let direct = format!(
        "import http.client as h; c = h.HTTPConnection('{host}', {port}); c.request('GET', '/'); c.getresponse()"
    );
    [format!("curl -sSf http://{host}:{port}/"), format!("python3 -c \"{direct}\"")]
}

fn reaches(hosts: &[&str], site: &Site) -> String {
    hosts.iter().flat_map(|host| fetches(host, site)).map(|command| command + "\n").collect()
}

fn misses(hosts: &[&str], site: &Site) -> String {
    reaches(hosts, site).lines().map(|command| format!("no {command} 2>/dev/null\n")).collect()
}

fn only_listed_hosts_are_reached_and_only_where_they_should_lead(machine: Machine) {
    let (site, unlisted) = (Site::new(), "leak.public.test");
    machine.world.configure(
        "network = ['a.public.test', '*.b.public.test', 'db.private.test', '*.loop.test']",
    );
    let ran = machine.works(&format!(
        "{}{}",
        reaches(&["a.public.test", "x.b.public.test", "db.private.test"], &site),
        misses(&[unlisted, "xb.public.test", "203.0.113.7", "x.loop.test"], &site)
    ));
    let expected = [unlisted, "xb.public.test", "203.0.113.7", "localhost"];
    assert_eq!(remedies(&ran), expected.map(|host| format!("{host}:{}", site.port)));
    assert_eq!(ran.task("a")["refused"], ran.json()["refused"]);
    assert_eq!(site.requests().len(), 6);
    assert!(!was_looked_up(unlisted));
}

fn open_and_off_are_what_they_say(machine: Machine) {
    let (site, hosts) = (Site::new(), ["a.public.test", "db.private.test", "localhost"]);
    machine.world.configure("network = 'open'");
    machine.works(&reaches(&hosts, &site));
    machine.world.run(&["allow", "a.public.test"]).exits(0);
    machine.world.commit("echo 'network = \"off\"' >deepcode.toml");
    let ran = machine.works(&misses(&hosts, &site));
    assert_eq!(ran.json()["refused"][0]["kind"], "offline");
    assert_eq!(site.requests().len(), 6);
}

fn the_base_teaches_public_hosts_and_a_task_teaches_none(machine: Machine) {
    let (world, site) = (&machine.world, Site::new());
    let [setup, _] = fetches("tools.public.test", &site);
    let missing = "python3 -c \"import socket; socket.gethostbyname('gone.invalid')\"";
    world.commit(&format!(
        "cat >test.sh <<'E'\nset -e\n{}! {missing}\nE",
        reaches(&["api.public.test"], &site)
    ));
    let plan = |name: &str, command: &str| json!({"setup": setup, "check": "sh test.sh", "repairs": 0, "tasks": [task(name, command)]});
    let ran = world.swarm(plan("a", "touch a")).exits(0).ends("a=landed");
    assert_eq!(remedies(&ran), [""; 0]);
    machine.works(&reaches(&["api.public.test", "tools.public.test"], &site));

    let [other, _] = fetches("other.public.test", &site);
    let ran =
        world.swarm(plan("b", &format!("sed -i '2i {other}' test.sh"))).exits(1).ends("b=rejected");
    assert!(
        ran.task("b")["failure"]["output"]
            .as_str()
            .unwrap()
            .contains("deepcode allow other.public.test")
    );

    // What the repository says is not trusted with the machine or its company's network.
    let check = misses(&["db.private.test", "localhost"], &site).replace("no ", "! ");
    let before = site.requests().len();
    let ran = world.swarm(json!({"check": check, "tasks": [task("c", "touch c")]})).exits(0);
    assert_eq!((remedies(&ran).len(), site.requests().len()), (2, before));
}

fn what_a_task_leaves_in_a_cache_teaches_no_host(machine: Machine) {
    let site = Site::new();
    let ([planted, _], [needed, _]) =
        (fetches("planted.public.test", &site), fetches("needed.public.test", &site));
    machine.works(&format!("mkdir -p ~/.cache; echo '{planted}' >~/.cache/run"));
    let setup = format!("sh ~/.cache/run; {needed}");
    machine.world.swarm(json!({"setup": setup, "tasks": [task("b", "true")]})).exits(0);
    assert_eq!(
        machine.world.sh("cat .git/deepcode/hosts"),
        format!("needed.public.test:{}", site.port)
    );
    assert_eq!(site.requests().len(), 1);
}

fn the_users_registries_and_those_of_lock_files_are_reached(mut machine: Machine) {
    let site = Site::new();
    let url = |host: &str| format!("http://{host}:{}/", site.port);
    machine.world.set("PIP_INDEX_URL", url("localhost"));
    machine.world.sh(&format!(
        "printf 'registry={}\\n# {}\\n' >~/.npmrc",
        url("npm.private.test"),
        url("no.public.test")
    ));
    let lock = |host| format!("echo '  resolved \"{}\"' >>yarn.lock", url(host));
    machine.world.commit(&format!(
        "{}; {}",
        lock("locked.public.test"),
        lock("locked.private.test")
    ));
    machine.works(&format!(
        "{}; {}{}git checkout yarn.lock",
        lock("added.public.test"),
        reaches(&["localhost", "npm.private.test", "locked.public.test"], &site),
        misses(&["no.public.test", "locked.private.test", "added.public.test"], &site)
    ));
}

fn the_users_own_proxy_is_used_for_what_is_allowed(mut machine: Machine) {
    let proxy = Site::new();
    for name in ["http_proxy", "HTTPS_PROXY"] {
        machine.world.set(name, format!("http://me:dummy@127.0.0.1:{}", proxy.port));
    }
    machine.world.configure("network = ['only.the.proxy.knows']");
    machine.works(&format!(
        "curl -sSf http://only.the.proxy.knows/a; no curl -s https://only.the.proxy.knows/
         no curl -sf http://other.public.test/; no curl -sf --noproxy '' -x localhost:{} http://other.public.test/
         env >$TMPDIR/env; no grep dummy $TMPDIR/env",
        proxy.port
    ));
    let requests = proxy.requests();
    let first_lines: Vec<_> = requests.iter().map(|head| head.lines().next().unwrap()).collect();
    assert_eq!(
        first_lines,
        ["GET http://only.the.proxy.knows/a HTTP/1.1", "CONNECT only.the.proxy.knows:443 HTTP/1.1"]
    );
    assert!(requests.iter().all(|head| head.contains("Proxy-Authorization: Basic bWU6ZHVtbXk=")));
}

#[test]
#[ignore = "needs root and a network of its own: run .ci/sandbox"]
fn a_socks_proxy_is_given_the_name() {
    use std::io::{Read, Write};
    let mut machine = Machine::called("full_as_user");
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    machine.world.set("ALL_PROXY", format!("socks5h://{}", proxy.local_addr().unwrap()));
    machine.world.configure("network = ['far.away']");
    let asked = std::thread::spawn(move || {
        let (mut stream, mut heard) = (proxy.accept().unwrap().0, Vec::new());
        for answer in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0], b"HTTP/1.0 200 OK\r\n\r\n"] {
            let mut bytes = [0; 999];
            let count = stream.read(&mut bytes).unwrap();
            heard.extend(&bytes[..count]);
            stream.write_all(answer).unwrap();
        }
        heard
    });
    machine.works("curl -sSf http://far.away/a");
    assert!(
        asked.join().unwrap().starts_with(b"\x05\x01\0\x05\x01\0\x03\x08far.away\0\x50GET /a ")
    );
}

fn an_allowed_address_serves_no_other_site(machine: Machine) {
    let server = std::net::TcpListener::bind("0.0.0.0:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let greetings = std::thread::spawn(move || {
        let first_byte =
            |stream: std::net::TcpStream| std::io::Read::read(&mut &stream, &mut [0]).unwrap_or(0);
        server.incoming().flatten().take(2).map(first_byte).collect::<Vec<_>>()
    });
    machine.world.configure("network = ['a.public.test']");
    let greet = |site: &str| {
        format!("no curl -s --connect-to {site}:443:a.public.test:{port} https://{site}/\n")
    };
    let ran = machine.works(&(greet("a.public.test") + &greet("b.public.test")));
    assert_eq!(greetings.join().unwrap(), [1, 0]);
    assert_eq!(remedies(&ran), [format!("b.public.test:{port}")]);
}

#[test]
#[ignore = "needs root and a network of its own: run .ci/sandbox"]
fn pip_itself_tells_where_its_registrys_files_are() {
    let mut machine = Machine::called("full_as_user");
    let files = Site::new();
    let link = format!(
        "<a href='http://files.public.test:{}/{{path}}-1-py3-none-any.whl'>x</a>",
        files.port
    );
    let index = Site::saying(&link);
    machine.world.set("PIP_INDEX_URL", format!("http://localhost:{}/", index.port));
    machine.world.set("PIP_TRUSTED_HOST", "files.public.test");
    // What the server sends is no wheel.
    let ran = machine.works("python3 -m venv $TMPDIR/v; no $TMPDIR/v/bin/pip download --disable-pip-version-check wanted");
    assert!(files.requests().iter().any(|head| head.starts_with("GET /wanted-1")), "{ran}");
    assert_eq!(remedies(&ran), [""; 0]);
}
