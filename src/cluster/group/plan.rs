//! Which nodes should hold a group and which should lead it, and the next step towards that.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::cluster::TOPOLOGY;
use crate::cluster::raft::MemberId;
use crate::cluster::registry::Roster;
use crate::cluster::status::{Member, Phase, View};

const COPIES: usize = 3;
/// Every node has the topology, and this many vote on it.
const TOPOLOGY_VOTERS: usize = 5;
/// A member that lacks no more entries than this can be given a vote, or the lead.
const NEAR: u64 = 64;

/// The nodes that should vote, with the one that should lead first.
pub fn wanted(group: u8, roster: &Roster) -> Vec<u8> {
    let mut nodes: Vec<_> = roster.staying().collect();
    let first = usize::from(group).checked_rem(nodes.len()).filter(|_| group != TOPOLOGY);
    nodes.rotate_left(first.unwrap_or(0));
    nodes.truncate(if group == TOPOLOGY { TOPOLOGY_VOTERS } else { COPIES });
    nodes
}

/// What a leader knows.
pub struct Outlook<'a> {
    pub group: u8,
    pub leader: MemberId,
    pub members: &'a [Member],
    pub roster: &'a Roster,
    pub view: &'a View,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    Enlist(MemberId),
    Dismiss(MemberId),
    Voters(BTreeSet<MemberId>),
}

impl Outlook<'_> {
    fn voters(&self) -> BTreeSet<MemberId> {
        self.members.iter().filter(|member| member.voter).map(|member| member.id).collect()
    }

    fn is_present(&self, id: MemberId) -> bool {
        id == self.leader || self.view.copy(self.group, id).is_some()
    }

    fn is_near(&self, member: &Member) -> bool {
        self.is_present(member.id) && member.lag.is_some_and(|lag| lag <= NEAR)
    }

    /// The copy that a node says it has, or while it is away the one that it had.
    fn copy_on(&self, node: u8) -> Option<MemberId> {
        let claimed = self.view.0.get(&node).and_then(|status| status.copy(self.group)).map(|copy| copy.member);
        let known = self.members.iter().filter(|member| member.id.node() == node).max_by_key(|member| member.voter);
        claimed.or(known.map(|member| member.id))
    }

    /// A new cluster confirms nothing until it has the copies that its founders can hold.
    pub fn may_serve(&self) -> bool {
        self.voters().len() >= wanted(self.group, self.roster).len().min(self.roster.founders)
    }

    pub fn is_steady(&self) -> bool {
        let wanted = wanted(self.group, self.roster).into_iter().map(|node| self.copy_on(node));
        wanted.collect::<Option<BTreeSet<_>>>() == Some(self.voters()) && self.next_move().is_none()
    }

    /// A member votes only once it has caught up, and the one that it replaces stays until then.
    pub fn next_move(&self) -> Option<Move> {
        let wanted = wanted(self.group, self.roster);
        let holders = if self.group == TOPOLOGY { self.roster.nodes.keys().copied().collect() } else { wanted.clone() };
        let holders: Vec<_> = holders.into_iter().filter_map(|node| self.copy_on(node)).collect();
        if let Some(&missing) = holders.iter().find(|&&id| self.members.iter().all(|member| member.id != id)) {
            return Some(Move::Enlist(missing));
        }
        if let Some(surplus) = self.members.iter().find(|member| !member.voter && !holders.contains(&member.id)) {
            return Some(Move::Dismiss(surplus.id));
        }
        let voters = self.voters();
        let is_ready = |member: &&Member| {
            holders.contains(&member.id) && wanted.contains(&member.id.node()) && (member.voter || self.is_near(member))
        };
        // The leader hands over before it is left out.
        let mut next: BTreeSet<_> = self.members.iter().filter(is_ready).map(|it| it.id).chain([self.leader]).collect();
        let mut spare: Vec<_> = voters.difference(&next).copied().collect();
        spare.sort_by_key(|&id| !self.is_present(id));
        next.extend(spare.into_iter().take(wanted.len().min(voters.len()).saturating_sub(next.len())));
        let can_commit = 2 * next.iter().filter(|&&id| self.is_present(id)).count() > next.len();
        (next != voters && can_commit).then_some(Move::Voters(next))
    }

    /// A voter that would lead better: one that reaches more nodes, is not on its way out, or is the first choice.
    pub fn successor(&self) -> Option<MemberId> {
        let wanted = wanted(self.group, self.roster);
        let merit = |id: MemberId| {
            let status = self.view.0.get(&id.node())?;
            let place = wanted.iter().position(|&node| node == id.node());
            let reach = self.roster.nodes.keys().filter(|&&node| status.is_linked_to(node)).count();
            let is_first = place == Some(0) && self.group != TOPOLOGY;
            (status.phase == Phase::Running).then_some((place.is_some(), reach, is_first))
        };
        let others = self.members.iter().filter(|member| member.voter && self.is_near(member)).map(|member| member.id);
        let place = |id: MemberId| Reverse(wanted.iter().position(|&node| node == id.node()));
        others.filter(|&id| merit(id) > merit(self.leader)).max_by_key(|&id| (merit(id), place(id)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::cluster::identity::Boot;
    use crate::cluster::registry::Resident;
    use crate::cluster::status::{CopyStatus, Status};

    /// Group 0 on nodes 1 to 3, which 1 leads.
    struct Scene {
        ids: [MemberId; 3],
        members: Vec<Member>,
        roster: Roster,
        view: View,
    }

    impl Scene {
        fn new() -> Self {
            let ids = [1, 2, 3].map(MemberId::fresh);
            let members = ids.map(|id| Member { id, voter: true, lag: Some(0) }).into();
            let mut scene = Self { ids, members, roster: Roster::default(), view: View::default() };
            ids.into_iter().for_each(|id| scene.run(id, 0b1110));
            scene
        }

        fn run(&mut self, member: MemberId, links: u64) {
            let copies = vec![Some(CopyStatus { member, applied: None, low_disk: false, lead: None })];
            let status =
                Status { phase: Phase::Running, links: links & !(1 << member.node()), copies, ..Status::default() };
            self.view.0.insert(member.node(), Arc::new(status));
            self.roster
                .nodes
                .insert(member.node(), Resident::new(String::new(), Boot { incarnation: 0, run: 0, nonce: 0 }));
        }

        fn outlook(&self) -> Outlook<'_> {
            Outlook { group: 0, leader: self.ids[0], members: &self.members, roster: &self.roster, view: &self.view }
        }
    }

    #[test]
    fn a_wiped_node_votes_only_once_it_has_caught_up() {
        let mut scene = Scene::new();
        assert!(scene.outlook().is_steady());
        let fresh = MemberId::fresh(3);
        scene.run(fresh, 0b1110);
        assert_eq!(scene.outlook().next_move(), Some(Move::Enlist(fresh)));
        scene.members.push(Member { id: fresh, voter: false, lag: None });
        assert_eq!(scene.outlook().next_move(), None);
        scene.members[3].lag = Some(1);
        assert_eq!(scene.outlook().next_move(), Some(Move::Voters([scene.ids[0], scene.ids[1], fresh].into())));
    }

    #[test]
    fn a_node_is_not_removed_while_the_rest_would_have_no_majority() {
        let mut scene = Scene::new();
        scene.roster.nodes.get_mut(&3).unwrap().leaving = true;
        assert_eq!(scene.outlook().next_move(), Some(Move::Voters([scene.ids[0], scene.ids[1]].into())));
        scene.view.0.remove(&2);
        assert_eq!(scene.outlook().next_move(), None);
    }

    #[test]
    fn a_cluster_that_has_shrunk_serves_while_a_new_node_catches_up() {
        let mut scene = Scene::new();
        scene.roster.founders = 3;
        scene.members.pop();
        assert!(!scene.outlook().may_serve());
        scene.roster.nodes.get_mut(&3).unwrap().leaving = true;
        assert!(scene.roster.retire(3));
        scene.run(MemberId::fresh(4), 0b1_0110);
        assert!(scene.outlook().may_serve());
    }

    #[test]
    fn the_lead_goes_to_the_node_that_reaches_all_others() {
        let mut scene = Scene::new();
        assert_eq!(scene.outlook().successor(), None);
        scene.run(scene.ids[0], 0b1010);
        scene.view.0.remove(&2);
        assert_eq!(scene.outlook().successor(), Some(scene.ids[2]));
    }

    #[test]
    fn leaders_and_copies_spread_evenly() {
        let mut scene = Scene::new();
        scene.run(MemberId::fresh(9), 0);
        for node in [1, 2, 3, 9] {
            let places = || (0..TOPOLOGY).map(|group| wanted(group, &scene.roster));
            assert_eq!(places().filter(|nodes| nodes[0] == node).count(), 3);
            assert_eq!(places().filter(|nodes| nodes.contains(&node)).count(), 9);
        }
    }
}
