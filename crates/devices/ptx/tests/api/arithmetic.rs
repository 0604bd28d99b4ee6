//! Runs every line of `arithmetic.txt` with uniform inputs, and with inputs in a full, a partial and a single lane.

use crate::cuda::*;

/// Its bits. `0f` and `0d` are PTX's floating-point literals.
fn bits(literal: &str) -> u64 {
    match literal.split_at_checked(2) {
        Some(("0x" | "0f" | "0d", digits)) => u64::from_str_radix(digits, 16).unwrap(),
        _ => literal.parse::<i64>().unwrap() as u64,
    }
}

/// What the instruction gives in lane 0, for each way of running it.
fn results(opcode: &str, inputs: &[&str], out: u64) -> Vec<u64> {
    let mut body = format!("{opcode} %d7, {}; st.u64 [%out], %d7; setp.lt.u32 %p0, %t, 7;\n", inputs.join(", "));
    for (index, input) in inputs.iter().enumerate() {
        body += &format!("selp.b64 %d{index}, {input}, {input}, %p0;\n");
    }
    let registers = ["%d0", "%d1", "%d2", "%d3"][..inputs.len()].join(", ");
    for (offset, lanes) in [(8, 32), (16, 20), (24, 1)] {
        body += &format!("mov.u64 %d7, 0x5555; setp.lt.u32 %p1, %t, {lanes}; @%p1 {opcode} %d7, {registers};\n");
        body += &format!("@%p1 st.u64 [%out+{offset}], %d7;\n");
    }
    ok(launch(kernel("", &body), [1, 32], 0, [out, 0]));
    read(out, 4)
}

#[test]
fn every_instruction_gives_its_tabled_result() {
    let _gpu = Gpu::new();
    let (out, mut wrong, mut count) = (allocate(32), Vec::new(), 0);
    for line in include_str!("arithmetic.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let [opcode, inputs @ .., "=>", width, expected] = &fields[..] else { panic!("malformed: {line}") };
        let mask = u64::MAX >> (64 - width.parse::<u32>().unwrap());
        let results = results(opcode, inputs, out);
        if results.iter().any(|result| result & mask != bits(expected) & mask) {
            wrong.push(format!("{line}: got {results:x?}"));
        }
        count += 1;
    }
    assert!(count > 0 && wrong.is_empty(), "{}", wrong.join("\n"));
}
