//! Only servers that the tests start are ever asked for.

use std::sync::Arc;
use std::time::Duration;

use deepcode_harness::WebFetch;
use deepcode_worker::{Host, Network, NetworkMode};
use serde_json::json;

use crate::rig::{Rig, assert_has};
use crate::server::{Answer, Server, status};

async fn fetch((tool, hosts): (WebFetch, Vec<Host>), url: &str) -> String {
    let mut rig = Rig::offline();
    rig.exec_env.network = Network::new(NetworkMode::Hosts(hosts), None);
    rig.agent.composition.tools.push(Arc::new(tool));
    rig.call(&[("web_fetch", json!({ "url": url }))]).await.remove(0)
}

/// The tool, with this one server listed in `network`.
fn open_to(server: &Server) -> (WebFetch, Vec<Host>) {
    (WebFetch::default(), vec![Host::of_url(&server.url()).unwrap()])
}

fn redirect(to: &str) -> Answer {
    status(302, &format!("location: {to}\r\n"), "")
}

#[tokio::test]
async fn what_is_not_allowed_is_refused_by_any_spelling_and_after_a_redirect() {
    let inner = Server::playing([]);
    let remedy = format!("`deepcode allow {}`", open_to(&inner).1[0]);
    for host in ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
        let url = inner.url().replace("127.0.0.1", host);
        assert_has(&fetch(Default::default(), &url).await, &remedy);
    }
    assert_has(
        &fetch(Default::default(), "https://docs.invalid/a").await,
        "`deepcode allow docs.invalid`",
    );
    let outer =
        Server::playing([redirect("/next"), redirect(&inner.url()), redirect("file:///nothing")]);
    assert_has(&fetch(open_to(&outer), &outer.url()).await, &remedy);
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
    let (tool, url) =
        ((WebFetch { bytes: 200, ..WebFetch::default() }, open_to(&server).1), server.url());
    assert_eq!(fetch(tool.clone(), &url).await, "# Title\n\na < b [more][1]\n\n[1]: /x\n");
    assert_eq!(
        fetch(tool.clone(), &url).await,
        "x".repeat(200) + "\n[Only the first 200 bytes were read.]"
    );
    assert_has(&fetch(tool.clone(), &url).await, "404");
    assert_has(&fetch(tool.clone(), &url).await, "more than 5 times");
    assert_has(
        &fetch((WebFetch { time: Duration::from_millis(200), ..tool.0 }, tool.1), &url).await,
        "took longer",
    );
}
