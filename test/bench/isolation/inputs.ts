import { CAPACITY_INPUTS } from './capacity.js';
import { FLEET_INPUTS } from './fleet.js';
import { HUGE_ROW_INPUTS } from './huge-rows.js';
import type { IsolationInput } from './input.js';
import { JOB_INPUTS } from './jobs.js';
import { NOTICE_INPUTS } from './notices.js';
import { REQUEST_INPUTS } from './requests.js';
import { STREAM_INPUTS } from './streams.js';

export const ISOLATION_INPUTS: IsolationInput[] = [
  ...REQUEST_INPUTS,
  ...STREAM_INPUTS,
  ...HUGE_ROW_INPUTS,
  ...JOB_INPUTS,
  ...NOTICE_INPUTS,
  ...CAPACITY_INPUTS,
  ...FLEET_INPUTS,
];
