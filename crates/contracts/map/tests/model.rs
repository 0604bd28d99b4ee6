//! Drives the map with random constructs beside a plain model, and audits it after every step.
//!
//! Both move real bytes: the map through its plans, the model as the specifications say. So wrong copies show, as well
//! as wrong counts. The seed is fixed, and `PROPTEST_CASES` asks for more.

use std::collections::{BTreeMap, BTreeSet};

use ferry_map::*;
use plain_model::{Action, BYTES, Item, Plain};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

mod plain_model;

const HOST: usize = 0x1000;
/// So few that constructs often fail halfway.
const MOST_BLOCKS: usize = 5;

/// Blocks are never reused, so a plan that touches a released one is caught.
struct Machine {
    host: [u8; BYTES],
    blocks: BTreeMap<DeviceAddr, Vec<u8>>,
    next: u64,
    /// If not, neighbours share blocks. The plain model cannot count those, so there is then no limit.
    keeps_apart: bool,
}

impl Memory for Machine {
    fn allocate(&mut self, request: Request) -> Option<Allocation> {
        if self.keeps_apart && self.blocks.len() == MOST_BLOCKS {
            return None;
        }
        self.next += 0x100;
        let addr = DeviceAddr(self.next);
        self.blocks.insert(addr, vec![0; request.host.len]);
        Some(Allocation { block: Block { base: addr, len: request.host.len as u64 }, addr })
    }

    fn release(&mut self, block: Block) {
        assert!(self.blocks.remove(&block.base).is_some(), "{block:?} was released twice");
    }

    fn keeps_items_apart(&self) -> bool {
        self.keeps_apart
    }

    fn read_host(&self, from: HostAddr, into: &mut [u8]) {
        into.copy_from_slice(&self.host[from.0 - HOST..][..into.len()]);
    }
}

impl Machine {
    fn byte(&mut self, addr: DeviceAddr) -> &mut u8 {
        &mut self.blocks.get_mut(&DeviceAddr(addr.0 & !0xff)).expect("the block is live")[addr.0 as usize & 0xff]
    }

    fn carry_out(&mut self, plan: &Plan) {
        for step in &plan.steps {
            for (offset, at) in (step.host().start.0 - HOST..).take(step.host().len).enumerate() {
                match *step {
                    Step::ToDevice { device, .. } => *self.byte(device.plus(offset)) = self.host[at],
                    Step::ToHost { device, .. } => self.host[at] = *self.byte(device.plus(offset)),
                    Step::Write { .. } => panic!("these constructs have no pointers"),
                }
            }
        }
        plan.released.iter().for_each(|&block| self.release(block));
    }

    fn act(&mut self, map: &mut Map, regions: &mut Vec<RegionId>, action: &Action) -> Option<()> {
        let clause = |item: &Item| Clause::data(HostAddr(HOST + item.start).span(item.end - item.start), item.motion);
        let (model, clauses): (Model, Vec<Clause>) = match action {
            Action::Begin(model, items) | Action::Enter(model, items) | Action::Exit(model, items) => {
                (*model, items.iter().map(clause).collect())
            }
            Action::Update(model, item) => (*model, vec![clause(item)]),
            _ => Default::default(),
        };
        let (construct, mut plan, mut addresses) =
            (Construct { model, site: Site(1), clauses: &clauses }, Plan::new(), Addresses::new());
        match *action {
            Action::Begin(..) => {
                regions.push(map.begin_region(construct, Lifetime::Open, self, &mut plan, &mut addresses).ok()?)
            }
            Action::End(pick) => {
                map.end_region(regions.remove(pick.checked_rem(regions.len())?), self, &mut plan).ok()?
            }
            Action::Enter(..) => map.enter(construct, self, &mut plan, &mut addresses).ok()?,
            Action::Exit(..) => map.exit(construct, self, &mut plan).ok()?,
            Action::Update(..) => map.update(construct, self, &mut plan).ok()?,
            Action::WriteHost(at, value) => self.host[at] = value,
            Action::WriteDevice(at, value) => {
                *self.byte(map.entry_at(HostAddr(HOST + at))?.to_device(HostAddr(HOST + at))) = value
            }
        }
        for (start, address) in clauses.iter().filter_map(Clause::section).map(|section| section.start).zip(addresses) {
            assert_eq!(map.entry_at(start).map(|entry| entry.to_device(start)), Some(address));
        }
        self.carry_out(&plan);
        Some(())
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_map_agrees_with_a_plain_model(actions in prop::collection::vec(plain_model::action(), 1..200), keeps_apart: bool) {
        let mut plain = Plain::new(if keeps_apart { MOST_BLOCKS } else { BYTES });
        let mut machine = Machine { host: plain.host, blocks: BTreeMap::new(), next: 0, keeps_apart };
        let (mut map, mut regions) = (Map::audited(), Vec::new());
        for action in &actions {
            prop_assert_eq!(machine.act(&mut map, &mut regions, action).is_some(), plain.attempt(action), "{:?}", action);
            prop_assert_eq!(map.audit_recent().and(map.audit()), Ok(()));
            prop_assert_eq!(machine.host, plain.host);
            prop_assert_eq!(map.len(), plain.copies.len());
            let used: BTreeSet<_> = map.entries().map(|entry| DeviceAddr(entry.device.0 & !0xff)).collect();
            prop_assert!(machine.blocks.keys().eq(&used) && (!keeps_apart || used.len() == map.len()));
            for copy in &plain.copies {
                let start = HostAddr(HOST + copy.start);
                let (entry, tally) = (map.entry_at(start).unwrap().clone(), map.tally_at(start).unwrap());
                prop_assert_eq!(entry.host, start.span(copy.end - copy.start));
                prop_assert_eq!((tally.sum(), tally.dynamic as i64), (copy.total, copy.dynamic));
                let on_device = (0..entry.host.len).map(|offset| *machine.byte(entry.device.plus(offset)));
                prop_assert!(on_device.zip(&plain.device[copy.start..]).all(|(is, should)| is == should.unwrap_or(0)));
                prop_assert_eq!(map.entry_at_device(entry.device.plus(1)).map(|found| found.host), Some(entry.host));
            }
        }
    }
}
