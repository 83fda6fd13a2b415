import type { Stage } from './stage.js';

/** A figure set against what the project promises. */
export interface Goal {
  claim: string;
  met: boolean;
}

/** Prints its own figures, and gives back the goals that they met or missed. */
export interface Scenario {
  name: string;
  title: string;
  run(stage: Stage): Promise<Goal[]>;
}
