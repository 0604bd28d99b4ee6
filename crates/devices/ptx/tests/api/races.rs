//! The race detector beside a plain model, with a vector clock for each thread and every access kept, on random kernels.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Mutex;

use fastrand::Rng;

use crate::cuda::*;
use crate::jit::{output_of, seeds};

/// The last is in shared memory.
const VARIABLES: usize = 5;
const WORDS: usize = 1024;
const LOCKS: usize = 2;
const MOST_STEPS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Read,
    Write,
    Atomic,
}

#[derive(Clone, Copy)]
struct Access {
    line: u32,
    kind: Kind,
    variable: usize,
    /// In words of four bytes.
    size: usize,
    /// An element's number is the first of these, plus the others times the lane, the warp and the block.
    index: [usize; 4],
    lanes: u32,
}

enum Action {
    Access(Access),
    Barrier,
    WarpBarrier,
    /// By the warp's first lane.
    Locked(usize, Access),
}

/// A barrier is for all warps, and anything else for those whose number in the grid is in the mask.
struct Step(u32, Action);

struct Kernel {
    blocks: usize,
    warps: usize,
    steps: Vec<Step>,
}

fn random_kernel(seed: u64) -> Kernel {
    let mut random = Rng::with_seed(seed);
    let (blocks, warps, has_locks) = (random.usize(1..=3), random.usize(1..=3), random.bool());
    // Most accesses to a variable go by one pattern, so that some variables have no race.
    let patterns = [
        [0, 1, 32, 96],
        [0, 1, 32, 96],
        [3, 1, 32, 96],
        [0, 1, 32, 0],
        [95, 511, 480, 96],
        [0, 2, 64, 192],
        [5, 0, 1, 3],
        [0; 4],
    ];
    let usual: Vec<_> = (0..VARIABLES).map(|_| (random.choice(patterns).unwrap(), random.usize(1..=2))).collect();
    let step = |line| {
        let variable = random.usize(..VARIABLES);
        let (index, size) =
            if random.u8(..4) == 0 { (random.choice(patterns).unwrap(), random.usize(1..=2)) } else { usual[variable] };
        // Between the locks' fences, atomic operations would order warps too, in a way that the model cannot replay.
        let kind = [Kind::Read, Kind::Write, Kind::Read, Kind::Write, Kind::Atomic]
            [random.usize(..5 - usize::from(has_locks))];
        let lanes = [u32::MAX, u32::MAX, 1, 1 << random.u8(..32), random.u32(1..), 0xffff][random.usize(..6)];
        let access = Access { line, kind, variable, size, index, lanes };
        let action = match random.u8(..10) {
            0..2 => Action::Barrier,
            2 => Action::WarpBarrier,
            3..6 if has_locks => Action::Locked(
                random.usize(..LOCKS),
                Access { lanes: 1, index: [random.usize(..2), 0, 0, 0], ..access },
            ),
            _ => Action::Access(access),
        };
        Step([u32::MAX, random.u32(..), 1 << random.usize(..blocks * warps)][random.usize(..3)], action)
    };
    let count = 4 + seed as u32 % 24;
    Kernel { blocks, warps, steps: (1..=count).map(step).collect() }
}

impl Access {
    fn text(&self) -> String {
        let Access { line, variable, size, index: [first, by_lane, by_warp, by_block], lanes, .. } = *self;
        let bits = 32 * size;
        let instruction = match self.kind {
            Kind::Read => format!("ld.u{bits} %d3, [%d0]"),
            Kind::Write => format!("st.u{bits} [%d0], %d2"),
            Kind::Atomic => format!("red.add.u{bits} [%d0], 1"),
        };
        let base = if variable == VARIABLES - 1 {
            "cvta.shared.u64 %d1, near".into()
        } else {
            format!("mov.u64 %d1, v{variable}")
        };
        format!(
            "mad.lo.u32 %r3, %r0, {by_lane}, {first}; mad.lo.u32 %r3, %r1, {by_warp}, %r3; mad.lo.u32 %r3, %r2, {by_block}, %r3;
            and.b32 %r3, %r3, {}; {base}; mad.wide.u32 %d0, %r3, {}, %d1;
            shr.u32 %r3, {lanes}, %r0; and.b32 %r3, %r3, 1; setp.ne.u32 %p1, %r3, 0;\n.loc 1 {line} 0\n@%p1 {instruction};\n.loc 1 0 0\n",
            WORDS / size - 1,
            4 * size
        )
    }

    fn words(&self, [lane, warp, block]: [usize; 3]) -> std::ops::Range<usize> {
        let [first, by_lane, by_warp, by_block] = self.index;
        let start = (first + lane * by_lane + warp * by_warp + block * by_block) % (WORDS / self.size) * self.size;
        start..start + self.size
    }
}

impl Kernel {
    /// Each warp notes in `%out` in which turn it has had a step's lock. The locks and their counts are in `%in`.
    fn text(&self) -> String {
        let mut body = format!(
            "mov.u32 %r0, %laneid; shr.u32 %r1, %t, 5; mov.u32 %r2, %ctaid.x; mad.lo.u32 %r4, %r2, {}, %r1; cvt.u64.u32 %d2, %t;",
            self.warps
        );
        for (number, Step(warps, action)) in self.steps.iter().enumerate() {
            let guarded = |text: String| {
                format!(
                    "shr.u32 %r3, {warps}, %r4; and.b32 %r3, %r3, 1; setp.eq.u32 %p0, %r3, 0; @%p0 bra skip{number}; {text} skip{number}:"
                )
            };
            let text = match action {
                Action::Barrier => "bar.sync 0;".into(),
                Action::WarpBarrier => guarded("bar.warp.sync -1;".into()),
                Action::Access(access) => guarded(access.text()),
                Action::Locked(lock, access) => guarded(format!(
                    "bar.warp.sync -1; setp.ne.u32 %p2, %r0, 0; @%p2 bra done{number};
                    spin{number}: atom.exch.b32 %r5, [%in+{own}], 1; membar.sys; setp.ne.u32 %p3, %r5, 0; @%p3 bra spin{number};
                    ld.u32 %r5, [%in+{count}]; add.u32 %r6, %r5, 1; st.u32 [%in+{count}], %r6;
                    mad.wide.u32 %d4, %r4, {row}, %out; st.u32 [%d4+{slot}], %r5; {} membar.sys; st.u32 [%in+{own}], 0;
                    done{number}: bar.warp.sync -1;",
                    access.text(),
                    own = 8 * lock,
                    count = 8 * lock + 4,
                    row = 4 * MOST_STEPS,
                    slot = 4 * number
                )),
            };
            writeln!(body, "{text}").unwrap();
        }
        let globals: String = (0..VARIABLES - 1).map(|it| format!(".global .align 8 .u32 v{it}[{WORDS}];")).collect();
        unit(&format!(".file 1 \"k.c\"\n{globals} .shared .align 8 .u32 near[{WORDS}];"), &body)
    }

    /// The pairs of lines that race. Also, for each variable, whether a word of it had like accesses by three warps.
    fn model(&self, turns: &[u32]) -> (BTreeSet<[u32; 2]>, [bool; VARIABLES]) {
        let (count, threads) = (self.blocks * self.warps, self.blocks * self.warps * 32);
        let mut clocks: Vec<Vec<u32>> =
            (0..threads).map(|own| (0..threads).map(|it| u32::from(it == own)).collect()).collect();
        let join = |own: &mut Vec<u32>, other: &[u32]| {
            own.iter_mut().zip(other).for_each(|(own, &other)| *own = other.max(*own))
        };
        let together = |range: std::ops::Range<usize>, clocks: &mut [Vec<u32>]| {
            let mut all = vec![0; threads];
            clocks[range.clone()].iter().for_each(|clock| join(&mut all, clock));
            for thread in range {
                clocks[thread].clone_from(&all);
                clocks[thread][thread] += 1;
            }
        };
        let (mut next, mut locks) = (vec![0; count], vec![(0, vec![0; threads]); LOCKS]);
        let mut earlier = vec![Vec::<(usize, u32, Access)>::new(); (VARIABLES + self.blocks) * WORDS];
        let (mut races, mut is_crowded) = (BTreeSet::new(), [false; VARIABLES]);
        let mut access = |clocks: &[Vec<u32>], warp: usize, access: &Access| {
            let block = warp / self.warps;
            for (lane, thread) in
                (0..32).map(|lane| (lane, 32 * warp + lane)).filter(|(lane, _)| access.lanes >> lane & 1 != 0)
            {
                let start = (access.variable + if access.variable == VARIABLES - 1 { block } else { 0 }) * WORDS;
                for word in &mut earlier[start..][access.words([lane, warp % self.warps, block])] {
                    let unordered = || word.iter().filter(|(other, time, _)| *time > clocks[thread][*other]);
                    let racing =
                        unordered().filter(|(.., other)| other.kind != access.kind || access.kind == Kind::Write);
                    races.extend(racing.map(|(.., other)| [other.line.min(access.line), other.line.max(access.line)]));
                    let alike =
                        word.iter().filter(|(.., other)| other.kind == access.kind).map(|(other, ..)| other / 32);
                    is_crowded[access.variable] |= alike.chain([warp]).collect::<BTreeSet<_>>().len() > 2;
                    word.push((thread, clocks[thread][thread], *access));
                }
            }
        };
        while next.iter().any(|&step| step < self.steps.len()) {
            for warp in 0..count {
                let (number, lanes) = (next[warp], 32 * warp..32 * warp + 32);
                match self.steps.get(number) {
                    None => continue,
                    Some(Step(_, Action::Barrier)) => {
                        let block = warp / self.warps * self.warps..(warp / self.warps + 1) * self.warps;
                        if next[block.clone()].iter().all(|&step| step == number) {
                            together(32 * block.start..32 * block.end, &mut clocks);
                            next[block].fill(number + 1);
                        }
                        continue;
                    }
                    Some(Step(warps, _)) if warps >> warp & 1 == 0 => {}
                    Some(Step(_, Action::WarpBarrier)) => together(lanes, &mut clocks),
                    Some(Step(_, Action::Access(own))) => access(&clocks, warp, own),
                    Some(&Step(_, Action::Locked(lock, _))) if turns[warp * MOST_STEPS + number] != locks[lock].0 => {
                        continue;
                    }
                    Some(Step(_, Action::Locked(lock, own))) => {
                        together(lanes.clone(), &mut clocks);
                        join(&mut clocks[lanes.start], &locks[*lock].1);
                        access(&clocks, warp, own);
                        locks[*lock] = (locks[*lock].0 + 1, clocks[lanes.start].clone());
                        together(lanes, &mut clocks);
                    }
                }
                next[warp] += 1;
            }
        }
        (races, is_crowded)
    }

    fn variables(&self, races: &BTreeSet<[u32; 2]>) -> BTreeSet<usize> {
        let of_line = |line: u32| match &self.steps[line as usize - 1].1 {
            Action::Access(access) | Action::Locked(_, access) => access.variable,
            _ => unreachable!("only accesses have lines"),
        };
        races.iter().map(|&[line, _]| of_line(line)).collect()
    }
}

#[repr(C)]
struct Side {
    file: [usize; 2],
    line: u32,
    rest: [u32; 5],
}

#[repr(C)]
struct Told(u8, u64, [Side; 2]);

#[repr(C)]
struct Observer(extern "C" fn(usize, usize), extern "C" fn(usize, &Told), usize);

// As in `cuda`.
unsafe extern "C" {
    safe fn ferryPtxFindRaces() -> i32;
    safe fn ferryPtxObserve(observer: &Observer) -> i32;
}

/// The pairs of lines that the detector tells of, the later access first, and the turns at the locks.
fn run(kernel: &Kernel) -> (BTreeSet<[u32; 2]>, Vec<u32>) {
    static RACES: Mutex<BTreeSet<[u32; 2]>> = Mutex::new(BTreeSet::new());
    extern "C" fn ignore(_: usize, _: usize) {}
    extern "C" fn tell(_: usize, Told(_, _, [first, second]): &Told) {
        RACES.lock().unwrap().insert([second.line, first.line]);
    }
    let (_gpu, count) = (Gpu::new(), kernel.blocks * kernel.warps * MOST_STEPS);
    let (function, turns) = (function(load(&[&kernel.text()]), "k"), allocate(4 * count));
    ok(ferryPtxObserve(&Observer(ignore, tell, 0)));
    ok(launch(function, [kernel.blocks as u32, 32 * kernel.warps as u32], 0, [turns, allocate(8 * LOCKS)]));
    let turns = read(turns, count);
    (std::mem::take(&mut RACES.lock().unwrap()), turns)
}

#[test]
fn the_detector_finds_what_the_model_does() {
    if std::env::var_os("PTX_TEST_CHILD").is_none() {
        return ["off", "eager"]
            .into_iter()
            .for_each(|mode| _ = output_of(mode, &["--exact", "races::the_detector_finds_what_the_model_does"]));
    }
    ok(cuInit(0));
    ok(ferryPtxFindRaces());
    let (mut racy, seeds) = (0, seeds());
    for seed in seeds.clone() {
        let kernel = random_kernel(seed);
        let (found, turns) = run(&kernel);
        let (races, is_crowded) = kernel.model(&turns);
        // Lanes that have used a word at one time share a record, which has only one of their lines.
        let is_real = |&[later, earlier]: &[u32; 2]| {
            races.iter().any(|pair| pair.contains(&later))
                && kernel.variables(&[[later; 2], [earlier; 2]].into()).len() == 1
        };
        assert!(found.iter().all(is_real), "seed {seed}: {found:?} beside {races:?}\n{}", kernel.text());
        // A word's history has room for two accesses of a kind, which is enough unless locks order just those.
        let has_locks = kernel.steps.iter().any(|step| matches!(step.1, Action::Locked(..)));
        let missed = &kernel.variables(&races) - &kernel.variables(&found);
        assert!(
            missed.iter().all(|&it| has_locks && is_crowded[it]),
            "seed {seed}: {found:?} beside {races:?}\n{}",
            kernel.text()
        );
        racy += kernel.variables(&races).len();
        missed.iter().for_each(|_| println!("seed {seed} has a race that only a third access shows"));
    }
    let variables = VARIABLES * seeds.count();
    println!("{racy} of {variables} variables have a race");
    assert!(variables < 100 || (variables / 8..variables * 7 / 8).contains(&racy));
}
