import type { ReactNode } from 'react';
import { Page } from '../ui/layout.js';
import { Empty } from '../ui/states.js';

export default function NoticesView(): ReactNode {
  return (
    <Page title="Notices">
      <Empty title="Nothing to show" />
    </Page>
  );
}
