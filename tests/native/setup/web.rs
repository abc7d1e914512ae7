//! Only servers that the tests start are ever asked for.

use std::sync::Arc;
use std::time::Duration;

use deepcode_harness::{WebFetch, is_public};
use serde_json::json;

use crate::rig::{Rig, assert_has};
use crate::server::{Answer, Server, status};

async fn fetch(tool: WebFetch, url: &str) -> String {
    let mut rig = Rig::offline();
    rig.agent.composition.tools.push(Arc::new(tool));
    rig.call(&[("web_fetch", json!({ "url": url }))]).await.remove(0)
}

/// Treats this one server as public.
fn open_to(server: &Server) -> WebFetch {
    let url = server.url();
    WebFetch { allows: Arc::new(move |it| url == format!("http://{it}")), ..WebFetch::default() }
}

fn redirect(to: &str) -> Answer {
    status(302, &format!("location: {to}\r\n"), "")
}

#[test]
fn the_rule_on_addresses() {
    let refused = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 169.254.1.1 172.16.0.1 172.31.255.255 192.168.0.1 \
        198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:127.0.0.1 ::10.0.0.1 \
        64:ff9b::a00:1 2002:c0a8:1:: 2001::1";
    let allowed = "11.0.0.1 100.128.0.1 172.15.0.1 172.32.0.1 192.169.0.1 2a00::1 ::ffff:11.0.0.1 64:ff9b::b00:1";
    for (addresses, expected) in [(refused, false), (allowed, true)] {
        for address in addresses.split_whitespace() {
            assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
        }
    }
}

#[tokio::test]
async fn loopback_is_refused_by_any_spelling_and_after_a_redirect() {
    let inner = Server::playing([]);
    for host in ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
        let url = inner.url().replace("127.0.0.1", host);
        assert_has(&fetch(WebFetch::default(), &url).await, "private, loopback or link-local");
    }
    let outer =
        Server::playing([redirect("/next"), redirect(&inner.url()), redirect("file:///nothing")]);
    assert_has(&fetch(open_to(&outer), &outer.url()).await, "private, loopback or link-local");
    assert_has(&fetch(open_to(&outer), &outer.url()).await, "only http and https");
    assert_eq!((outer.bodies().len(), inner.bodies().len()), (3, 0));
}

#[tokio::test]
async fn a_page_of_endlessly_nested_elements_is_refused() {
    let page = |html: String| status(200, "content-type: text/html\r\n", &html);
    let nested = |element: &str, depth| page(element.repeat(depth) + "the end");
    let elements = ["<div>", "<blockquote>", "<table><td>", "<b>", "<ul><li>"];
    let pages = elements.into_iter().flat_map(|it| [nested(it, 100), nested(it, 1000)]);
    let server = Server::playing(pages.chain([nested("<div>", 400_000)]));
    for _ in elements {
        assert_has(&fetch(open_to(&server), &server.url()).await, "the end");
        assert_has(&fetch(open_to(&server), &server.url()).await, "more than 512 deep");
    }
    assert_has(&fetch(open_to(&server), &server.url()).await, "too long to parse");
}

#[tokio::test]
async fn a_page_comes_as_text_within_the_bounds() {
    let html =
        "<style>p{}</style><h1>Title</h1><p>a &lt; b <a href=\"/x\">more</a><script>no()</script>";
    let pages = [
        status(200, "content-type: text/html\r\n", html),
        status(200, "", &"x".repeat(5000)),
        status(404, "", "gone"),
    ];
    let server =
        Server::playing(pages.into_iter().chain(vec![redirect("/"); 6]).chain([Answer::Silence]));
    let (tool, url) = (WebFetch { bytes: 200, ..open_to(&server) }, server.url());
    assert_eq!(fetch(tool.clone(), &url).await, "# Title\n\na < b [more][1]\n\n[1]: /x\n");
    assert_eq!(
        fetch(tool.clone(), &url).await,
        "x".repeat(200) + "\n[Only the first 200 bytes were read.]"
    );
    assert_has(&fetch(tool.clone(), &url).await, "404");
    assert_has(&fetch(tool.clone(), &url).await, "more than 5 times");
    assert_has(
        &fetch(WebFetch { time: Duration::from_millis(200), ..tool }, &url).await,
        "took longer",
    );
}
