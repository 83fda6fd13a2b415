import type { ReactNode } from 'react';
import { Page } from '../ui/layout.js';
import { Empty } from '../ui/states.js';

export default function WorkView(): ReactNode {
  return (
    <Page title="Work">
      <Empty title="Nothing to show" />
    </Page>
  );
}
