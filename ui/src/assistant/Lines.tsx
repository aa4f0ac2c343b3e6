import { Box, Flex } from "@chakra-ui/react";

export type Line = { background?: string; current?: boolean; number?: number; text: string };

const reveal = (element: HTMLElement | null) => element?.scrollIntoView({ block: "center" });

export function Lines({ label, lines, maxHeight }: { label: string; lines: Line[]; maxHeight?: string }) {
  return (
    <Box
      aria-label={label}
      background="bg.muted"
      borderRadius="md"
      fontFamily="mono"
      fontSize="xs"
      maxHeight={maxHeight}
      overflowY="auto"
      py={2}
      role="group"
    >
      {lines.map(({ background, current, number, text }, index) => (
        <Flex
          aria-current={current || undefined}
          background={current ? "yellow.muted" : background}
          gap={3}
          key={index}
          minHeight="1lh"
          px={2}
          ref={current ? reveal : undefined}
        >
          {number !== undefined && (
            <Box color="fg.muted" flexShrink={0} minWidth="4ch" textAlign="end" userSelect="none">
              {number}
            </Box>
          )}
          <Box minWidth={0} overflowWrap="anywhere" whiteSpace="pre-wrap">
            {text}
          </Box>
        </Flex>
      ))}
    </Box>
  );
}
