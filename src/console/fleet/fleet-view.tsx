import type { ReactNode } from 'react';
import { Page } from '../ui/layout.js';
import { Empty } from '../ui/states.js';

export default function FleetView(): ReactNode {
  return (
    <Page title="Fleet">
      <Empty title="Nothing to show" />
    </Page>
  );
}
