//! A process and all that it has started, on Linux.

use std::fs;

pub fn with_descendants(id: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let lists: Vec<_> =
        threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok()).collect();
    let children = lists.iter().flat_map(|it| it.split_whitespace()).map(|it| it.parse().unwrap());
    [id].into_iter().chain(children.flat_map(with_descendants)).collect()
}
