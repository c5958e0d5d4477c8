//! Nodes that come and go, and those that must be kept out.

use std::fs;

use crate::rig::{Rig, api, command, get, wait_until};
use crate::workload::Workload;

#[test]
#[ignore = "needs root and iproute2"]
fn a_broker_grows_into_a_cluster_and_is_replaced_without_losing_a_message() {
    let mut rig = Rig::new("growth");
    rig.start(2, &[]);
    wait_until("the broker served", || api(2, "overview").is_some());
    let load = Workload::start(&[2]);
    load.await_progress(&[2]);
    rig.stop(&[2]);
    rig.form(&[1, 2, 3]);
    load.await_progress(&[2]);

    rig.start(4, &[1, 4]);
    rig.settle(&[4, 1, 2, 3]);
    load.await_progress(&[2]);
    assert_eq!(api(4, "connections").unwrap()[0]["node"], "leveret@node2");
    assert_eq!(api(4, "queues/%2F/a-quorum").unwrap()["members"].as_array().unwrap().len(), 3);
    assert_eq!(get(4, "metrics").unwrap().matches("\nleveret_cluster_node_up{").count(), 4);
    assert!(command(4, &["status"]).contains("10.77.0.3:25672"));

    command(1, &["remove-node", "2"]);
    rig.await_exit(2);
    assert!(rig.log(2).contains("node 2 has been removed"));
    rig.settle(&[1, 3, 4]);
    assert_eq!(load.finish(4).check(), []);

    rig.kill(3);
    command(1, &["remove-node", "3"]);
    wait_until("the dead node had gone", || api(4, "cluster").unwrap()["nodes"].as_array().unwrap().len() == 2);

    rig.start(2, &[]);
    assert!(!rig.await_exit(2).success());
    assert!(rig.log(2).contains("belongs to a node of a cluster"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn another_cluster_and_another_secret_are_refused() {
    let mut rig = Rig::new("strangers");
    rig.form(&[1]);
    rig.form(&[2]);
    rig.stop(&[2]);
    rig.start(2, &[1, 2]);
    wait_until("the other cluster was refused", || rig.log(1).contains("belong to different clusters"));

    fs::write(rig.folder.path().join("secret"), "the secret of some other cluster, not this\n").unwrap();
    rig.start(3, &[1, 3]);
    wait_until("the other secret was refused", || rig.log(3).contains("its cluster secret is not ours"));
    assert_eq!(api(1, "cluster").unwrap()["nodes"].as_array().unwrap().len(), 1);
    rig.stop(&[1, 2, 3]);
}
