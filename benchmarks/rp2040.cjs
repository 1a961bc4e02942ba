// Calls an exported model's step on rp2040js. Reads a job as JSON, and prints what it counted.
const fs = require("fs");
const { RP2040 } = require("rp2040js");

const job = JSON.parse(fs.readFileSync(0));
const chip = new RP2040();
const { core } = chip;
const RAM = 0x20000000;
const RETURN = RAM + 0x40000; // the stack's top, where no code is
const [inputs, outputs, state] = [RAM, RAM + 0x1000, RAM + 0x2000]; // RAM starts as zeros: reset
chip.flash.set(fs.readFileSync(job.image));

const steps = job.readings.map((row) => {
  new Float32Array(chip.sram.buffer, inputs - RAM).set(row);
  core.registers.set([state, inputs, outputs]);
  [core.SP, core.LR, core.PC, core.cycles] = [RETURN, RETURN | 1, job.entry & ~1, 0];
  let instructions = 0;
  for (; core.PC !== RETURN; instructions++) core.executeInstruction();
  const result = [...new Float32Array(chip.sram.buffer, outputs - RAM, job.outputs)];
  return { instructions, cycles: core.cycles, result };
});
console.log(JSON.stringify(steps));
